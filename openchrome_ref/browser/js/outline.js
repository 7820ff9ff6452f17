// Reading a document as an outline, in the formats `dom` and `ax`.

const MAX_VALUE = 2000;
const HOLDS_MORE = [
  "a[href], button, input, select, textarea, summary, iframe, [onclick], [tabindex='0']",
  "[contenteditable]",
  ...[...CONTROLS].map((kind) => `[role=${kind}]`),
].join();
const HOLDS_BLOCKS = "table, form, iframe, h1, h2, h3, h4, ul, ol, pre";
const DOM_ATTRIBUTES = [
  "id",
  "name",
  "type",
  "role",
  "href",
  "placeholder",
  "title",
  "contenteditable",
];

const scrolls = (el, style) =>
  /auto|scroll/.test(style.overflow) &&
  el !== document.body &&
  el !== document.documentElement &&
  (el.scrollHeight > el.clientHeight + 1 || el.scrollWidth > el.clientWidth + 1);

const FORMATS = {
  dom: {
    text: (text) => text,
    element(el, { kind, text, control, flags }) {
      let line = `${ref(el, "")}<${clip(clean(tag(el)), 100)}`;
      for (const key of DOM_ATTRIBUTES) {
        const given = attr(el, key);
        if (given) line += ` ${key}=${quote(clip(given, 300))}`;
      }
      const labelled = label(el);
      if (labelled && labelled !== text) line += ` label=${quote(labelled)}`;
      if (FIELDS.has(kind) && value(el)) line += ` value=${quote(clip(value(el), MAX_VALUE))}`;
      if (tag(el) === "select") line += ` options=${listOptions(el)}`;
      for (const flag of flags) line += " " + flag;
      return `${line}/>${text}${control ? " " + STAR : ""}`;
    },
  },
  ax: {
    text: (text) => `text: ${quote(text)}`,
    element(el, { kind, text, flags }) {
      let line = `${ref(el)} ${kind || "generic"}: ${quote(label(el) || text || hint(el))}`;
      if (FIELDS.has(kind) && value(el)) line += ` = ${quote(clip(value(el), MAX_VALUE))}`;
      if (tag(el) === "select") line += ` options=${listOptions(el)}`;
      return flags.length ? `${line} (${flags.join(", ")})` : line;
    },
  },
};

/** One line for each control, heading, landmark, block of text and table row under `top`. */
function outline(top, { mode, interactive = false, depth = null }) {
  const format = FORMATS[mode];
  const lines = [];
  let run = ""; // The text of the line that has not ended yet.
  let labelling = false; // Inside a label, whose text is already on its field's line.
  let row = false; // Inside a table row, which is one line with all its controls.

  function add(line, level) {
    if (depth === null || level < depth) return lines.push("  ".repeat(level) + line);
    const cut = "  ".repeat(depth) + "… (deeper than depth)";
    if (lines.at(-1) !== cut) lines.push(cut);
  }

  function endLine(level) {
    if (row) {
      run += " ";
      return;
    }
    const text = run && run.replace(/ +/g, " ").trim();
    if (text && !interactive) add(format.text(text), level);
    run = "";
  }

  function content(el, style, level) {
    for (const node of children(el)) {
      if (node instanceof Element) visit(node, level);
      else if (node instanceof Text && !labelling && style.visibility === "visible")
        addText(node.data, style, level);
    }
  }

  function addText(text, style, level) {
    if (!text.includes("\n") || !style.whiteSpace.startsWith("pre")) {
      run += squeeze(text);
      return;
    }
    for (const [index, line] of text.split("\n").entries()) {
      if (index) endLine(level);
      run += squeeze(line);
    }
  }

  /** Rows are not indented below their table, because that would cost a token for each row. */
  function tableRow(el, level, lead) {
    endLine(level);
    row = true;
    const cells = [];
    for (const cell of children(el)) {
      if (!(cell instanceof Element) || getComputedStyle(cell).display === "none") continue;
      visit(cell, level);
      cells.push(run.replace(/ +/g, " ").trim());
      run = "";
    }
    row = false;
    if (cells.some(Boolean))
      add((mode === "ax" ? "row: " : "") + lead + cells.join(" | "), Math.max(level - 1, 0));
  }

  function visit(el, level) {
    const style = getComputedStyle(el);
    if (style.display === "none" || UNSEEN.has(tag(el))) return;
    const shown = style.visibility === "visible";
    const kind = role(el);
    const control = shown && (CONTROLS.has(kind) || clickable(el, style));
    if (kind === "row" && !row && !interactive && !el.querySelector(HOLDS_BLOCKS)) {
      return tableRow(el, level, control ? `${ref(el, mode === "ax" ? "ref_" : "")} ` : "");
    }
    const scrollable = !isInline(style) && scrolls(el, style);
    const landmark = kind && !/^(row|rowgroup|listitem|.*cell|.*header)$/.test(kind);
    const wanted = interactive ? kind === "iframe" : landmark || scrollable;
    const blank = kind === "image" && tag(el) === "img" && !name(el);
    if (!control && (!shown || !wanted || blank)) return visitContentOnly(el, style, level);
    const worded = control || kind === "heading" || kind === "image";
    const leaf = tag(el) === "select" || (worded && !shadow(el) && !el.querySelector(HOLDS_MORE));
    const flags = control ? states(el) : [];
    if (scrollable) flags.push("scrollable");
    let text = "";
    if (leaf) text = caption(el, kind);
    else if (control && interactive) text = clip(caption(el, kind), 80);
    put(format.element(el, { kind, text, control, flags }), level);
    if (isFrame(el)) return visible(el) && add(frameMark(el), level + 1);
    if (leaf) return;
    content(el, style, level + 1);
    endLine(level + 1);
  }

  /** Visit an element that gets no line of its own. */
  function visitContentOnly(el, style, level) {
    const block = !isInline(style) || tag(el) === "br";
    if (block) endLine(level);
    const field = style.visibility === "visible" && tag(el) === "label" && el.control;
    if (field && surface(field) === el) putHiddenToggle(field, level);
    const wasLabelling = labelling;
    labelling ||=
      field &&
      top.contains(field) &&
      visible(surface(field)) &&
      label(field).includes(shownText(el, field));
    if (!isFrame(el)) content(el, style, level);
    labelling = wasLabelling;
    if (block) endLine(level);
  }

  /** A checkbox that is hidden behind its styled label still gets a line. */
  function putHiddenToggle(el, level) {
    if (el.checkVisibility({ visibilityProperty: true })) return;
    put(format.element(el, { kind: role(el), text: "", control: true, flags: states(el) }), level);
  }

  function put(line, level) {
    endLine(level);
    if (row) run += line + " ";
    else add(line, level);
  }

  visit(top, 0);
  endLine(0);
  return lines;
}
