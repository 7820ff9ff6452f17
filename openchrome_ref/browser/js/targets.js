// Finding what `fill_form`, `file_upload` and `drag_drop` act on.

const FILE_INPUT = "input[type=file]";
const RADIOS = "input[type=radio], [role=radio]";
const ANY_FIELD = `input, select, textarea, ${[...FIELDS].map((kind) => `[role=${kind}]`)}`;

/** Whether an element is a field. A read-only one counts, so that the error can say so. */
function takesValue(n) {
  try {
    const el = field(n);
    return !is(el, FILE_INPUT) && (el.readOnly === true || !!fieldKind(el));
  } catch {
    return false;
  }
}

/** The text that comes before the first radio button of a group. */
function headingOf(group) {
  const parts = [...group.children];
  const firstChoice = parts.findIndex((part) => is(part, RADIOS) || part.querySelector(RADIOS));
  const before = parts.slice(0, firstChoice).filter((part) => visible(part) && !controlOf(part));
  return before.map((part) => shownText(part)).find(Boolean) ?? "";
}

/** Whether a radio button's `name` attribute, or the name of its group, is this label. */
function isInGroup(radio, groupLabel) {
  const group = closest(radio, "fieldset, [role=radiogroup], [role=group]");
  const names = [attr(radio, "name") ?? "", group ? label(group) || headingOf(group) : ""];
  return names.some((each) => each && tokens(each).join(" ") === tokens(groupLabel).join(" "));
}

Object.assign(api, {
  /** The number of the first element that a selector matches. A visible one is preferred. */
  firstMatch(selector) {
    const found = selectForCaller(selector);
    const el = found.find(visible) ?? found[0];
    return el ? number(el) : null;
  },

  /** The number of the field that an element is or labels, or null if there is none. */
  fieldNumber: (n) => (takesValue(n) ? number(field(n)) : null),
  /** The only field inside an element, or else the only one beside it if that has no label. */
  fieldNear(n) {
    const el = element(n);
    for (const up of [...ancestry(el)].slice(0, 3)) {
      const shown = [...up.querySelectorAll(ANY_FIELD)].filter((each) => visible(surface(each)));
      const near = shown.filter((each) => !shown.includes(each.parentElement.closest(ANY_FIELD)));
      if (!near.length) continue;
      const fits = near.length === 1 && (up === el || !label(near[0]));
      return fits ? api.fieldNumber(number(near[0])) : null;
    }
    return null;
  },
  typedText(n) {
    const el = field(n);
    if (fieldKind(el) === "text" && el.select) return el.value;
    if (!["text", "code"].includes(fieldKind(el))) return "";
    throw new Refusal(`${describe(el)} is an editor. To add to its text, type with computer.`);
  },
  radioInGroup(groupLabel, choice) {
    const radios = select(RADIOS).filter((radio) => isInGroup(radio, groupLabel));
    const radio =
      radios.find((each) => comparable(name(each)) === comparable(choice)) ??
      radios.find((each) => attr(each, "value") === choice);
    return radio ? number(radio) : null;
  },

  /** The number of the file input that an element is, labels or contains, or else null. */
  fileInput(n) {
    const el = element(n);
    const inside = [...(shadow(el) ?? el).querySelectorAll(FILE_INPUT)];
    const input = [el, closest(el, "label")?.control, inside.length === 1 && inside[0]].find(
      (each) => each && is(each, FILE_INPUT),
    );
    return input ? number(input) : null;
  },
  /** Refuse files that a person could not choose in this input. Return its description. */
  checkFileInput(n, count) {
    const el = element(n);
    if (is(el, ":disabled")) throw new Refusal(`${describe(el)} is disabled.`);
    if (el.webkitdirectory) throw new Refusal(`${describe(el)} takes a folder, and not files.`);
    if (count > 1 && !el.multiple) throw new Refusal(`${describe(el)} takes only one file.`);
    return describe(el);
  },

  /** The middle of an element. During a drag, what is dragged may cover it. */
  middle(n, scroll) {
    const el = element(n);
    if (scroll && !visible(el)) throw new Refusal(`${describe(el)} is not visible.`);
    if (scroll) el.scrollIntoView({ block: "nearest", inline: "nearest", behavior: "instant" });
    const { left, right, top, bottom } = el.getBoundingClientRect();
    const between = (start, end, size) =>
      scroll ? (Math.max(start, 0) + Math.min(end, size)) / 2 : (start + end) / 2;
    const [x, y] = [between(left, right, innerWidth), between(top, bottom, innerHeight)];
    return { x, y, name: describe(el) };
  },
});
