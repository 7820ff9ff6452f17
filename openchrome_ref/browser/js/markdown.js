// Reading a document as Markdown.

const oneLine = (text) => text.replace(/\s+/g, " ").trim();
const linkTarget = (url, max) => clip(clean(withoutCredentials(url)), max);

function markdown(el) {
  const style = getComputedStyle(el);
  const kind = tag(el);
  if (style.display === "none" || UNSEEN.has(kind)) return "";
  const shown = style.visibility === "visible";
  if (isFrame(el)) return visible(el) ? `\n\n${frameMark(el)}\n\n` : "";
  if (shown && is(el, "input, select, textarea")) return markdownField(el);
  if (shown && kind === "pre") return markdownCodeBlock(el);
  if (kind === "tr" && !el.querySelector(HOLDS_BLOCKS)) return markdownRow(el);
  if (kind === "br") return "\n";
  if (kind === "hr") return "\n\n---\n\n";
  if (kind === "img")
    return shown && el.alt ? `![${clean(el.alt)}](${linkTarget(el.src, 300)})` : "";
  const text = withMarkup(el, kind, markdownContent(el, style));
  if (kind === "li") return markdownListItem(el, text);
  if (/^t(head|body|foot)$/.test(kind) || isInline(style)) return text;
  return style.display.startsWith("inline") ? text + " " : `\n\n${text.trim()}\n\n`;
}

function markdownContent(el, style) {
  let text = "";
  let afterSpace = !isInline(style); // A space here would be a second one, or begin a line.
  for (const node of children(el)) {
    let part = "";
    if (node instanceof Element) part = markdown(node);
    else if (node instanceof Text && style.visibility === "visible") part = squeeze(node.data);
    text += afterSpace && part[0] === " " ? part.slice(1) : part;
    if (part) afterSpace = /\s/.test(part.at(-1));
  }
  return text;
}

function withMarkup(el, kind, text) {
  const wrap = (before, after) =>
    text.replace(/\S(.*\S)?/s, (all) => before + oneLine(all) + after);
  if (kind === "a" && el.href)
    return wrap("[", `](${linkTarget(el.href.baseVal ?? el.href, 2000)})`);
  if (kind === "b" || kind === "strong") return wrap("**", "**");
  if (kind === "i" || kind === "em") return wrap("*", "*");
  if (kind === "code") return wrap("`", "`");
  if (/^h[1-6]$/.test(kind)) return wrap("#".repeat(kind[1]) + " ", "");
  if (kind === "blockquote") return text.trim().replace(/^/gm, "> ");
  return text;
}

function markdownField(el) {
  if (TOGGLES.has(role(el))) return checked(el) ? "[x] " : "[ ] ";
  return ` ${caption(el, role(el)) || clean(value(el))} `;
}

function markdownCodeBlock(el) {
  const code = el.innerText.replace(/[\x00-\x08\x0b-\x1f\x85\u2028\u2029]/g, " ").trimEnd();
  const longestBackticks = (code.match(/`{3,}/g) ?? ["``"]).sort().at(-1);
  const fence = longestBackticks + "`";
  return `\n\n${fence}\n${code}\n${fence}\n\n`;
}

function markdownRow(el) {
  const cells = [...el.cells].map((cell) => oneLine(markdown(cell)).replaceAll("|", "\\|"));
  const isFirst = el.closest("table")?.querySelector("tr") === el;
  const rule = isFirst ? `|${" --- |".repeat(cells.length)}\n` : "";
  return `| ${cells.join(" | ")} |\n${rule}`;
}

function markdownListItem(el, text) {
  const list = el.parentNode;
  const isOrdered = list instanceof HTMLOListElement;
  const bullet = isOrdered ? `${list.start + [...list.children].indexOf(el)}. ` : "- ";
  return bullet + text.trim().replace(/\n+/g, "\n" + " ".repeat(bullet.length)) + "\n";
}
