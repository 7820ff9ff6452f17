// Reading a document: as an outline, as Markdown, by a description, by a selector.

const MAX_OPTIONS = 50;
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

const FRAMEWORKS = {
  react: "#__next, [data-reactroot]",
  vue: "[data-v-app]",
  angular: "[ng-version]",
};

const scrolls = (el, style) =>
  /auto|scroll/.test(style.overflow) &&
  el !== document.body &&
  el !== document.documentElement &&
  (el.scrollHeight > el.clientHeight + 1 || el.scrollWidth > el.clientWidth + 1);

function options(el) {
  const labels = [...el.options].slice(0, MAX_OPTIONS).map((option) => option.label);
  const more = el.options.length - labels.length;
  return quote(labels.join(" | ") + (more ? ` | … ${more} more` : ""));
}

const FORMATS = {
  dom: {
    text: (text) => text,
    element(el, { kind, text, control, flags }) {
      let line = `${ref(el, "")}<${clean(tag(el))}`;
      for (const key of DOM_ATTRIBUTES) {
        const given = attr(el, key);
        if (given) line += ` ${key}=${quote(clip(given, 300))}`;
      }
      const labelled = label(el);
      if (labelled && labelled !== text) line += ` label=${quote(labelled)}`;
      if (FIELDS.has(kind) && value(el)) line += ` value=${quote(clip(value(el), MAX_VALUE))}`;
      if (tag(el) === "select") line += ` options=${options(el)}`;
      for (const flag of flags) line += " " + flag;
      return `${line}/>${text}${control ? " " + STAR : ""}`;
    },
  },
  ax: {
    text: (text) => `text: ${quote(text)}`,
    element(el, { kind, text, flags }) {
      let line = `${ref(el)} ${kind || "generic"}: ${quote(label(el) || text || hint(el))}`;
      if (FIELDS.has(kind) && value(el)) line += ` = ${quote(clip(value(el), MAX_VALUE))}`;
      if (tag(el) === "select") line += ` options=${options(el)}`;
      return flags.length ? `${line} (${flags.join(", ")})` : line;
    },
  },
};

/** One line for each control, heading, landmark, block of text and table row under `top`. */
function outline(top, { mode, interactive = false, depth = null }) {
  const format = FORMATS[mode];
  const lines = [];
  let run = ""; // text that has not ended its line yet
  let labelling = false; // a label's text is on its field's line
  let row = false; // a table row is one line, controls and all

  function add(line, level) {
    if (depth === null || level < depth) return lines.push("  ".repeat(level) + line);
    const cut = "  ".repeat(depth) + "… (deeper than depth)";
    if (lines.at(-1) !== cut) lines.push(cut);
  }

  function endLine(level) {
    if (row) return (run += " ");
    const text = run && run.replace(/ +/g, " ").trim();
    if (text && !interactive) add(format.text(text), level);
    run = "";
  }

  function content(el, style, level) {
    for (const node of children(el)) {
      if (node instanceof Element) visit(node, level);
      else if (!(node instanceof Text) || labelling || style.visibility !== "visible") continue;
      else if (!node.data.includes("\n") || !style.whiteSpace.startsWith("pre"))
        run += squeeze(node.data);
      else
        node.data.split("\n").forEach((part, n) => (n && endLine(level), (run += squeeze(part))));
    }
  }

  /** Rows line up with their table: a long one would spend a token a row on indenting. */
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
    if (!control && (!shown || !wanted || blank)) {
      const block = !isInline(style) || tag(el) === "br";
      if (block) endLine(level);
      const field = shown && tag(el) === "label" && el.control;
      const outer = labelling;
      if (field && surface(field) === el) stylised(field, level);
      labelling ||=
        field &&
        top.contains(field) &&
        visible(surface(field)) &&
        label(field).includes(shownText(el, field));
      if (!isFrame(el)) content(el, style, level);
      labelling = outer;
      return block && endLine(level);
    }
    const worded = control || kind === "heading" || kind === "image";
    const leaf = tag(el) === "select" || (worded && !shadow(el) && !el.querySelector(HOLDS_MORE));
    const flags = control ? states(el) : [];
    if (scrollable) flags.push("scrollable");
    const text = leaf
      ? caption(el, kind)
      : control && interactive
        ? clip(caption(el, kind), 80)
        : "";
    put(format.element(el, { kind, text, control, flags }), level);
    if (isFrame(el)) return visible(el) && add(frameMark(el), level + 1);
    if (leaf) return;
    content(el, style, level + 1);
    endLine(level + 1);
  }

  /** A checkbox that is hidden behind its styled label is still a checkbox. */
  function stylised(el, level) {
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

function markdown(el) {
  const style = getComputedStyle(el);
  const kind = tag(el);
  if (style.display === "none" || UNSEEN.has(kind)) return "";
  const shown = style.visibility === "visible";
  if (isFrame(el)) return visible(el) ? `\n\n${frameMark(el)}\n\n` : "";
  if (shown && is(el, "input, select, textarea")) {
    if (TOGGLES.has(role(el))) return checked(el) ? "[x] " : "[ ] ";
    return ` ${caption(el, role(el)) || clean(value(el))} `;
  }
  if (shown && kind === "pre") {
    const code = el.innerText.replace(/[\x00-\x08\x0b-\x1f\x85\u2028\u2029]/g, " ").trimEnd();
    const fence = (code.match(/`{3,}/g) ?? ["``"]).sort().at(-1) + "`";
    return `\n\n${fence}\n${code}\n${fence}\n\n`;
  }
  const oneLine = (text) => text.replace(/\s+/g, " ").trim();
  if (kind === "tr" && !el.querySelector(HOLDS_BLOCKS)) {
    const cells = [...el.cells].map((cell) => oneLine(markdown(cell)).replaceAll("|", "\\|"));
    const rule =
      el.closest("table")?.querySelector("tr") === el ? `|${" --- |".repeat(cells.length)}\n` : "";
    return `| ${cells.join(" | ")} |\n${rule}`;
  }
  let text = "";
  let spaced = !isInline(style); // a space here would be a second one, or begin a line
  for (const node of children(el)) {
    const part =
      node instanceof Element
        ? markdown(node)
        : node instanceof Text && shown
          ? squeeze(node.data)
          : "";
    text += spaced && part[0] === " " ? part.slice(1) : part;
    if (part) spaced = /\s/.test(part.at(-1));
  }
  const wrap = (before, after) =>
    text.replace(/\S(.*\S)?/s, (all) => before + oneLine(all) + after);
  if (kind === "br") return "\n";
  if (kind === "hr") return "\n\n---\n\n";
  if (kind === "img")
    return shown && el.alt ? `![${clean(el.alt)}](${clip(clean(el.src), 300)})` : "";
  if (kind === "a" && el.href)
    text = wrap("[", `](${clip(clean(el.href.baseVal ?? el.href), 2000)})`);
  if (kind === "b" || kind === "strong") text = wrap("**", "**");
  if (kind === "i" || kind === "em") text = wrap("*", "*");
  if (kind === "code") text = wrap("`", "`");
  if (/^h[1-6]$/.test(kind)) text = wrap("#".repeat(kind[1]) + " ", "");
  if (kind === "blockquote") text = text.trim().replace(/^/gm, "> ");
  if (kind === "li") {
    const list = el.parentNode;
    const bullet =
      list instanceof HTMLOListElement ? `${list.start + [...list.children].indexOf(el)}. ` : "- ";
    return bullet + text.trim().replace(/\n+/g, "\n" + " ".repeat(bullet.length)) + "\n";
  }
  if (/^t(head|body|foot)$/.test(kind) || isInline(style)) return text;
  return style.display.startsWith("inline") ? text + " " : `\n\n${text.trim()}\n\n`;
}

// Finding by description. A query is words from the element's name, and maybe its kind.

const tokens = (text) =>
  text
    .normalize("NFKC")
    .toLowerCase()
    .match(/[\p{L}\p{M}\p{N}]+|\p{S}/gu) ?? [];
const FILLER = words("the a an for with labelled labeled named called");
const KINDS = new Map(
  Object.entries({
    input: FIELDS,
    field: FIELDS,
    box: new Set([...FIELDS, ...TOGGLES]),
    textbox: FIELDS,
    text: FIELDS,
    textarea: FIELDS,
    bar: FIELDS,
    editor: FIELDS,
    search: words("searchbox"),
    toggle: TOGGLES,
    dropdown: words("combobox listbox"),
    select: words("combobox listbox"),
    icon: CONTROLS,
    button: words("button radio"),
    menu: words("menu menuitem"),
    item: words("menuitem option treeitem"),
  }),
);

/** 3: the query is the name. 2: it is part of the name. 1: its words are all there. 0: no match. */
function stars(query, el, kind, title) {
  const named = tokens(title);
  const isKind = (word) => word === kind || KINDS.get(word)?.has(kind);
  const rest = query.filter((word) => !isKind(word) && !FILLER.has(word));
  const phrase = named.join(" ");
  const essence = named.filter((word) => !FILLER.has(word)).join(" ");
  if (phrase === query.join(" ")) return 3;
  if (!rest.length) return query.some(isKind) ? 1 + query.some((word) => named.includes(word)) : 0;
  const kept = query.filter((word) =>
    named.includes(word) ? !FILLER.has(word) : rest.includes(word),
  );
  if (essence === kept.join(" ")) return 3;
  // Scripts that put no spaces between words match inside a word.
  const has = (list, word) => list.some((w) => w === word || (word > "\u0e00" && w.includes(word)));
  if (rest.every((word) => has(named, word))) return 2;
  if (!CONTROLS.has(kind)) return 0;
  const extra = ["id", "name", "type", "placeholder", "title"].map((key) => attr(el, key) ?? "");
  const all = [...named, ...tokens(extra.join(" ") + " " + caption(el, kind))];
  return rest.every((word) => has(all, word)) ? 1 : 0;
}

/** What takes the pointer for `el`: itself, or the label that a page styles in its place. */
function surface(el) {
  const tiny =
    el.offsetWidth < 3 || el.offsetHeight < 3 || el.getBoundingClientRect().right < -scrollX;
  const stylised = TOGGLES.has(role(el)) && (tiny || !visible(el));
  return (stylised && [...(el.labels ?? [])].find(visible)) || el;
}

function find(text, limit) {
  const query = tokens(text);
  const found = [];
  let selected = [];
  try {
    if (/^\w*[#.[]\S/.test(text)) selected = select(text);
  } catch {} // then it is a description
  for (const el of selected.length ? selected : select(":not(html, head, head *, script, style)")) {
    const kind = role(el);
    const worded = [...children(el)].some((node) => node instanceof Text && node.data.trim());
    const control = CONTROLS.has(kind) || clickable(el, getComputedStyle(el));
    const plain = worded || kind === "heading" || kind === "image" || attr(el, "aria-label");
    if (!control && !plain && !selected.length) continue;
    const title = name(el, kind);
    const score = selected.length ? 3 : stars(query, el, kind, title);
    if (score && visible(surface(el))) found.push({ el, kind, title, score, control });
  }
  // The text in a control or its label is that control, and a text's wrapper is that text.
  const controls = new Set(found.filter((m) => m.control).map((m) => m.el));
  const wrappers = new Set(found.flatMap((m) => [...ancestry(m.el)].slice(1)));
  const echo = ({ el, kind, control }) =>
    (wrappers.has(el) && !CONTROLS.has(kind) && !(control && !el.querySelector(HOLDS_MORE))) ||
    (!control && [...ancestry(el)].some((up) => controls.has(up) || controls.has(up.control)));
  const modal = select("dialog:modal, [aria-modal=true]").findLast(visible);
  const rank = (m) => m.score * 2 + (m.control ? 3 : 0) + (modal && within(m.el, modal) ? 0.5 : 0);
  const kept = found.filter((m) => !echo(m)).map((m) => ({ ...m, rank: rank(m) }));
  return {
    count: kept.length,
    matches: kept
      .sort((a, b) => b.rank - a.rank)
      .slice(0, limit)
      .map((m) => {
        const { x, y, width, height } = surface(m.el).getBoundingClientRect();
        const line = `${ref(m.el)} ${m.kind || (m.control ? "generic" : "text")}: ${quote(clip(m.title, 120))}`;
        const href =
          m.kind === "link" && !/^(#?$|javascript:)/.test(attr(m.el, "href") ?? "") && m.el.href;
        return {
          number: number(m.el),
          line,
          stars: m.score,
          rank: m.rank,
          href,
          x: x + width / 2,
          y: y + height / 2,
        };
      }),
  };
}

function xpath(expression) {
  try {
    const result = document.evaluate(
      expression,
      document,
      null,
      XPathResult.ORDERED_NODE_SNAPSHOT_TYPE,
    );
    return Array.from({ length: result.snapshotLength }, (_, n) => result.snapshotItem(n));
  } catch {
    throw new Refusal(`${quote(expression)} is not an XPath expression that selects nodes.`);
  }
}

function record(node) {
  const text = (a) =>
    a.name === "value" && isPassword(a.ownerElement) ? "********" : clip(a.value, 300);
  const el = node.ownerElement ?? [...ancestry(node)][0] ?? document.documentElement;
  const { x, y, width, height } = el.getBoundingClientRect();
  return {
    backendNodeId: number(el),
    tagName: tag(el),
    id: clip(attr(el, "id") ?? "", 300),
    className: clip(attr(el, "class") ?? "", 300),
    attributes: Object.fromEntries(
      [...el.attributes].slice(0, 30).map((a) => [clip(a.name, 100), text(a)]),
    ),
    textContent: node instanceof Attr ? text(node) : clip(clean(node.textContent), 500),
    isVisible: visible(el),
    boundingBox: {
      x: Math.round(x),
      y: Math.round(y),
      width: Math.round(width),
      height: Math.round(height),
    },
  };
}

Object.assign(api, {
  find,
  read({ top, selector, ...how }) {
    const tops = top
      ? [element(top)]
      : selector
        ? select(selector)
        : [document.body ?? document.documentElement];
    if (how.mode !== "markdown")
      return tops.flatMap((el) => (el ? outline(el, how) : [])).join("\n");
    return tops
      .map((el) => (el ? markdown(el) : ""))
      .join("\n\n")
      .replace(/ *\n( *\n)+/g, "\n\n")
      .trim();
  },
  query(method, expression, pierce, limit) {
    const nodes =
      method === "xpath" ? xpath(expression) : select(expression, pierce ? roots() : [document]);
    return { count: nodes.length, items: nodes.slice(0, limit).map(record) };
  },
  present: (selector, shown) => select(selector).some((el) => !shown || visible(el)),
  /** A part of the URL, a glob for all of it, or a regular expression. */
  urlMatches(pattern) {
    const glob = `^${pattern.replace(/[^\w*]/g, "\\$&").replace(/\*+/g, ".*")}$`;
    try {
      return location.href.includes(pattern) || [glob, pattern].some((p) => location.href.match(p));
    } catch {
      return false;
    }
  },
  /** Resolves with the title, once it is not the `known` one. */
  title: (known) =>
    new Promise((resolve) => {
      const check = () =>
        document.title !== known && (observer.disconnect(), resolve(document.title));
      const observer = new MutationObserver(check);
      observer.observe(document.head ?? document, {
        subtree: true,
        childList: true,
        characterData: true,
      });
      check();
    }),
  summary: () => ({
    title: document.title,
    readyState: document.readyState,
    framework:
      Object.keys(FRAMEWORKS).find((key) => document.querySelector(FRAMEWORKS[key])) ?? null,
    elementCount: document.getElementsByTagName("*").length,
  }),
  viewport() {
    const { scrollWidth, scrollHeight } = document.scrollingElement ?? document.documentElement;
    return {
      x: scrollX,
      y: scrollY,
      width: innerWidth,
      height: innerHeight,
      scrollWidth,
      scrollHeight,
      devicePixelRatio,
    };
  },
});
