// The page's side of filling a field: its kind, the focus, and reading the value back.

const PICKERS = words("color date datetime-local month range time week");

function focused() {
  let el = document.activeElement;
  while (el && shadow(el)?.activeElement) el = shadow(el).activeElement;
  return el;
}

/** The field that a number means: the element, its label's control, or the field inside it. */
function field(n) {
  const el = element(n);
  return (
    (tag(el) === "label" && el.control) ||
    shadow(el)?.querySelector("input, textarea, select") ||
    el
  );
}

function fieldKind(el) {
  if (tag(el) === "select") return "select";
  if (TOGGLES.has(role(el))) return "toggle";
  if (tag(el) === "input" && PICKERS.has(el.type)) return "picker";
  if (el.readOnly === true) throw new Refusal(`${describe(el)} is read-only.`);
  if (el.isContentEditable || is(el, "input:read-write, input:disabled, textarea")) return "text";
  throw new Refusal(`${describe(el)} takes no value. To click it, use interact.`);
}

function focus(el) {
  el.focus();
  if (!within(focused(), el) && !(el.isContentEditable && within(el, focused()))) {
    throw new Refusal(`${describe(el)} did not take the focus.`);
  }
}

const caretToEnd = () => getSelection().modify("move", "forward", "documentboundary");

Object.assign(api, {
  /** Aim at a field. In the main document, also select its text, which saves a round trip. */
  async aimAtField(n, options) {
    const el = field(n);
    const about = { number: number(el), kind: fieldKind(el), secret: isPassword(el) };
    const point = await aim(about.number, options);
    if (!point.why && about.kind === "text" && window === top) api.selectAll(about.number);
    return { ...about, ...point };
  },
  checked: (n) => checked(element(n)),
  async becomesChecked(n, wanted, ms) {
    const until = performance.now() + ms;
    while (checked(element(n)) !== wanted && performance.now() < until) await nextFrame();
    return checked(element(n)) === wanted;
  },
  focus(n) {
    if (focused() === field(n)) return;
    focus(field(n));
    if (is(field(n), ":read-write")) caretToEnd();
  },
  focused() {
    const el = focused();
    return el && isFrame(el) ? { frame: number(el) } : { secret: !!el && isPassword(el) };
  },
  selectAll(n) {
    const el = element(n);
    focus(el);
    if (el.select) el.select();
    else getSelection().selectAllChildren(el);
  },

  /** Cause a real `change` by leaving the field and returning to it. Then return its value. */
  async commit(n) {
    const el = numbered.get(n).el;
    if (el.select && focused() === el) {
      const stop = intercept(["blur", "focusout", "focus", "focusin"], (e) =>
        e.stopImmediatePropagation(),
      );
      el.blur();
      if (document.activeElement === document.body) el.focus();
      stop();
    }
    // After several paragraphs, Chrome leaves the caret short of the end.
    if (el.isContentEditable) caretToEnd();
    await pageReacted;
    return el.select ? el.value : el.innerText;
  },

  /** The keys that a date or colour picker takes depend on the locale, so this sets its value. */
  setPicker(n, wanted) {
    const el = element(n);
    const trial = Object.assign(el.cloneNode(), { value: wanted });
    if (wanted && !trial.value)
      throw new Refusal(`${quote(wanted)} is not a ${el.type} in ISO 8601 form.`);
    focus(el);
    el.value = wanted;
    for (const type of ["input", "change"])
      el.dispatchEvent(new Event(type, { bubbles: true, composed: true }));
  },
});
