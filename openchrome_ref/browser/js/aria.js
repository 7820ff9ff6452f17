// An element's role, name, value and states: the common parts of ARIA in HTML and of accname.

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
  const given = attr(el, "role")?.match(/[a-z]{1,40}/)?.[0];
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

const MAX_OPTIONS = 50;
const optionLabel = (option) => clip(clean(option.label), 200).toWellFormed();

/** The labels of a select's first options, as one quoted text. */
function listOptions(el) {
  const labels = [...el.options].slice(0, MAX_OPTIONS).map(optionLabel);
  const more = el.options.length - labels.length;
  return quote(labels.join(" | ") + (more ? ` | … ${more} more` : ""));
}

function value(el) {
  if (isPassword(el)) return el.value && "********";
  if (tag(el) === "select") return [...el.selectedOptions].map(optionLabel).join(", ");
  if (tag(el) === "input" || tag(el) === "textarea") return el.value;
  return attr(el, "aria-valuenow") ?? (role(el) === "listbox" ? "" : shownText(el));
}

const checked = (el) => (tag(el) === "input" ? el.checked : attr(el, "aria-checked") === "true");
const disabled = (el) => is(el, ":disabled") || !!closest(el, "[aria-disabled=true]");

/** The element that takes clicks for `el`: itself, or the label that is shown in its place. */
function surface(el) {
  const tiny =
    el.offsetWidth < 3 || el.offsetHeight < 3 || el.getBoundingClientRect().right < -scrollX;
  const replaced = TOGGLES.has(role(el)) && (tiny || !visible(el));
  return (replaced && [...(el.labels ?? [])].find(visible)) || el;
}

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
  return `${role(el) || clip(clean(tag(el)), 100) + id} ${quote(clip(name(el), 80))} ${ref(el)}`;
}
