// What an element is: its place in the flat tree, role, name, state and ref.
//
// dom.js, read.js and act.js run as one script in an isolated world of each frame, where the
// page can neither see them nor change the built-ins that they use. Text that they return never
// holds the page's own control characters, so these can stand for our marks (see document.py).

const STAR = "\x03";
const frameMark = (el) => `\x04${number(el)}\x04`;
const ref = (el, prefix = "ref_") => `\x01${prefix}${number(el)}\x02`;
const squeeze = (text) => text.replace(/[\s\x00-\x1f\x85]+/g, " ");
const clean = (text) => squeeze(text ?? "").trim();
const clip = (text, max) => (text.length > max ? text.slice(0, max).toWellFormed() + "…" : text);
const quote = (text) => JSON.stringify(clean(text));
const words = (text) => new Set(text.split(" "));

/** An error whose message is meant for the caller of the tool. */
class Refusal extends Error {}

// A form's fields shadow its properties (<input name="parentNode">), so walks use the prototypes.
const unbound = (type, name) => {
  const { get, value } = Object.getOwnPropertyDescriptor(type.prototype, name);
  return Function.prototype.call.bind(get ?? value);
};
const tag = unbound(Element, "localName");
const attr = unbound(Element, "getAttribute");
const is = unbound(Element, "matches");
const closest = unbound(Element, "closest");
const first = unbound(Node, "firstChild");
const next = unbound(Node, "nextSibling");
const parentNode = unbound(Node, "parentNode");

const closedRoots = new Map();
const shadow = (el) => el.shadowRoot ?? closedRoots.get(el);
const isFrame = (el) => tag(el) === "iframe" || tag(el) === "frame";
const isPassword = (el) => tag(el) === "input" && el.type === "password";

function children(el) {
  const assigned = el instanceof HTMLSlotElement ? el.assignedNodes() : [];
  if (assigned.length) return assigned;
  if (el instanceof HTMLDetailsElement && !el.open) return el.querySelectorAll(":scope > summary");
  for (let node = first(shadow(el) ?? el); node; node = next(node)) assigned.push(node);
  return assigned;
}

function* ancestry(node) {
  while (node) {
    if (node instanceof Element) yield node;
    const parent = node instanceof ShadowRoot ? node.host : parentNode(node);
    const slots = closedRoots.get(parent)?.querySelectorAll("slot") ?? [];
    node = node.assignedSlot ?? [...slots].find((s) => s.assignedNodes().includes(node)) ?? parent;
  }
}
const within = (node, el) => [...ancestry(node)].includes(el);

/** The document and every shadow root in it. */
function roots() {
  const found = [document];
  for (const root of found) {
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_ELEMENT);
    for (let el; (el = walker.nextNode());) if (shadow(el)) found.push(shadow(el));
  }
  return found;
}

function select(selector, among = roots()) {
  try {
    return among.flatMap((root) => [...root.querySelectorAll(selector)]);
  } catch {
    throw new Refusal(`${quote(selector)} is not a valid CSS selector.`);
  }
}

function visible(el) {
  const { width, height } = el.getBoundingClientRect();
  return width > 0 && height > 0 && el.checkVisibility({ visibilityProperty: true });
}

// Refs. A list often keeps its elements and shifts the items through them, so a ref also
// remembers which item it was given for.

const numbers = new WeakMap();
const numbered = new Map();
let lastNumber = 0;

function identity(el) {
  const row = closest(el, "tr, li, [role=row], [role=listitem]");
  const walker = row && row !== el && document.createTreeWalker(row, NodeFilter.SHOW_TEXT);
  let node;
  while ((node = walker && walker.nextNode()) && (el.contains(node) || !node.data.trim()));
  return `${attr(el, "href")} ${node?.data}`;
}

const places = new WeakMap();

/** Since when an element has been where it is, as far as we have looked. */
function restingSince(el) {
  const { x, y, width, height } = el.getBoundingClientRect();
  const place = `${x} ${y} ${width} ${height}`;
  if (places.get(el)?.place !== place) places.set(el, { place, since: performance.now() });
  return places.get(el).since;
}

function number(el) {
  const item = identity(el);
  restingSince(el); // so that acting on it later need not wait a frame to see it keep still
  if (numbered.get(numbers.get(el))?.item !== item) {
    numbered.delete(numbers.get(el));
    numbers.set(el, ++lastNumber);
    numbered.set(lastNumber, { el, item });
    if (lastNumber % 10000 === 0) {
      for (const [n, entry] of numbered) if (!entry.el.isConnected) numbered.delete(n);
    }
  }
  return numbers.get(el);
}

class Stale extends Refusal {}

function element(n) {
  const { el, item } = numbered.get(n) ?? {};
  if (!el?.isConnected) throw new Stale("the element has left the page");
  if (identity(el) !== item) throw new Stale("the element now stands for another item");
  return el;
}

// Roles, names and states: the parts of ARIA in HTML and of accname that pages rely on.

const TAG_ROLES = new Map(
  Object.entries({
    article: "article",
    aside: "complementary",
    button: "button",
    dialog: "dialog",
    fieldset: "group",
    footer: "contentinfo",
    form: "form",
    frame: "iframe",
    header: "banner",
    h1: "heading",
    h2: "heading",
    h3: "heading",
    h4: "heading",
    h5: "heading",
    h6: "heading",
    iframe: "iframe",
    img: "image",
    canvas: "image",
    main: "main",
    nav: "navigation",
    option: "option",
    progress: "progressbar",
    summary: "button",
    table: "table",
    textarea: "textbox",
    tr: "row",
    video: "video",
  }),
);
const INPUT_ROLES = {
  button: "button",
  checkbox: "checkbox",
  file: "button",
  image: "button",
  number: "spinbutton",
  radio: "radio",
  range: "slider",
  reset: "button",
  search: "searchbox",
  submit: "button",
};
const FIELDS = words("textbox searchbox combobox listbox spinbutton slider");
const TOGGLES = words("checkbox radio switch menuitemcheckbox menuitemradio");
const CONTROLS = new Set([
  ...FIELDS,
  ...TOGGLES,
  ...words("button link menuitem option tab treeitem"),
]);
const UNSEEN = words("script style noscript template head datalist title desc");

function role(el) {
  const given = attr(el, "role")?.match(/[a-z]+/)?.[0];
  if (given && given !== "none" && given !== "presentation") return given;
  const name = tag(el);
  if (name === "a") return el.hasAttribute("href") ? "link" : "";
  if (name === "input") return INPUT_ROLES[el.type] ?? "textbox";
  if (name === "select") return el.multiple || el.size > 1 ? "listbox" : "combobox";
  if ((name === "body" || attr(el, "contenteditable") !== null) && el.isContentEditable)
    return "textbox";
  return TAG_ROLES.get(name) ?? "";
}

/** Whether an element with no role of its own looks as if it takes clicks. */
function clickable(el, style) {
  if (tag(el) === "label" && el.control) return false;
  if (attr(el, "onclick") !== null || parseInt(attr(el, "tabindex")) >= 0) return true;
  if (style.cursor !== "pointer") return false;
  const [, parent] = ancestry(el);
  return !parent || getComputedStyle(parent).cursor !== "pointer";
}

const isInline = (style) => style.display === "inline" || style.display === "contents";

function rawText(el, style, skip) {
  if (tag(el) === "img") return ` ${el.alt} `;
  if (tag(el) === "br") return " ";
  let text = "";
  for (const node of children(el)) {
    if (node instanceof Text) text += style.visibility === "visible" ? node.data : "";
    if (!(node instanceof Element) || node === skip || UNSEEN.has(tag(node))) continue;
    const inner = getComputedStyle(node);
    if (inner.display === "none") continue;
    const part = rawText(node, inner, skip);
    text += isInline(inner) ? part : ` ${part} `;
  }
  return text;
}
const shownText = (el, skip) => clean(rawText(el, getComputedStyle(el), skip));

/** The name that an element has apart from its content. */
function label(el) {
  const ids = attr(el, "aria-labelledby")?.split(/\s+/) ?? [];
  const by = ids.map((id) => el.getRootNode().getElementById(id)).filter(Boolean);
  const texts = (els) =>
    els
      .map((other) => shownText(other, el))
      .join(" ")
      .trim();
  if (by.length) return texts(by);
  if (attr(el, "aria-label")) return clean(attr(el, "aria-label"));
  if (el instanceof HTMLFieldSetElement) return texts([...el.querySelectorAll(":scope > legend")]);
  return el.labels instanceof NodeList ? texts([...el.labels]) : "";
}

/** The words on a control, heading or image. */
function caption(el, kind) {
  if (FIELDS.has(kind)) return "";
  if (tag(el) !== "input") {
    return (
      shownText(el) ||
      clean(attr(el.querySelector("[aria-label]") ?? el, "aria-label")) ||
      clean(el.querySelector("title")?.textContent)
    );
  }
  if (kind !== "button" || el.type === "file") return "";
  return clean(el.value || el.alt) || { submit: "Submit", reset: "Reset" }[el.type] || "";
}

const hint = (el) => clean(attr(el, "placeholder") ?? attr(el, "title") ?? attr(el, "name"));
const name = (el, kind = role(el)) => label(el) || caption(el, kind) || hint(el);

function value(el) {
  if (isPassword(el)) return el.value && "********";
  if (tag(el) === "select") return [...el.selectedOptions].map((o) => o.label).join(", ");
  if (tag(el) === "input" || tag(el) === "textarea") return el.value;
  return attr(el, "aria-valuenow") ?? (role(el) === "listbox" ? "" : shownText(el));
}

const checked = (el) => (tag(el) === "input" ? el.checked : attr(el, "aria-checked") === "true");
const disabled = (el) => is(el, ":disabled") || !!closest(el, "[aria-disabled=true]");

function states(el) {
  const found = [];
  if (checked(el)) found.push("checked");
  if (disabled(el)) found.push("disabled");
  if (el.readOnly === true) found.push("readonly");
  if (el.required === true) found.push("required");
  for (const state of ["selected", "pressed", "invalid"]) {
    if (attr(el, "aria-" + state) === "true") found.push(state);
  }
  const open = tag(el) === "summary" ? `${el.parentNode.open}` : attr(el, "aria-expanded");
  if (open) found.push(open === "true" ? "expanded" : "collapsed");
  if (el.getRootNode().activeElement === el) found.push("focused");
  return found;
}

/** How a result names an element: `button "Go" [ref_1]`. */
function describe(el) {
  const id = attr(el, "id") && !role(el) ? "#" + clip(clean(attr(el, "id")), 40) : "";
  return `${role(el) || clean(tag(el)) + id} ${quote(clip(name(el), 80))} ${ref(el)}`;
}

/** What document.py may call. */
const api = {
  adopt: (...found) => found.forEach((root) => closedRoots.set(root.host, root)),
  closedRoots() {
    for (const host of closedRoots.keys()) if (!host.isConnected) closedRoots.delete(host);
    return closedRoots.size;
  },
  frameElement: element,
  frames: () => select("iframe, frame").filter(visible).map(number),
};
