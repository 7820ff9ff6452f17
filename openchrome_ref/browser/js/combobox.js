// The page's side of choosing an option in an ARIA combobox or list box.

const OPTIONS = "[role=option], [role=treeitem], [role=menuitemradio]";
const WIDGET_DEPTH = 4; // A widget shows its choice at most this far above its input.

// The combobox, the wanted text, and the options and the text that were shown before.
let choosing = null;

const takesText = (el) => !!el && is(el, ":read-write");

/** The lists that the combobox or its search field names. */
function listsOf(el) {
  if (role(el) === "listbox") return [el];
  const owners = [el, focused()].filter(Boolean);
  const ids = owners.flatMap((owner) =>
    clean(`${attr(owner, "aria-controls") ?? ""} ${attr(owner, "aria-owns") ?? ""}`).split(" "),
  );
  return ids.map((id) => el.getRootNode().getElementById(id)).filter(Boolean);
}

/** The options of the combobox's lists, or else those that have appeared since it was opened. */
function offeredOptions() {
  const lists = listsOf(choosing.el);
  const shown = select(OPTIONS).filter(visible);
  const named = shown.filter((option) => lists.some((list) => within(option, list)));
  return named.length ? named : shown.filter((option) => !choosing.otherOptions.has(option));
}

function wantedAmong(options) {
  const { wanted } = choosing;
  const texts = (option) => [name(option), shownText(option), attr(option, "data-value") ?? ""];
  const fitting = (normal) =>
    options.filter((option) => texts(option).map(normal).includes(normal(wanted)));
  const exact = fitting(clean);
  const found = exact.length ? exact : fitting(loosely);
  const usable = found.filter((option) => !disabled(option));
  if (found.length && !usable.length)
    throw new Refusal(`The option ${quote(name(found[0]))} is disabled.`);
  if (usable.length > 1) {
    const described = usable.slice(0, 10).map(describe).join(", ");
    throw new Refusal(`${quote(wanted)} fits several options. Click one of ${described}.`);
  }
  return usable[0];
}

/** What a combobox shows as its choice. That is often beside its input, which stays empty. */
function shownChoice(el) {
  if (role(el) === "listbox" || !takesText(el) || value(el)) return clean(value(el));
  const holdsOnlyIt = (up) => up.querySelectorAll("input:not([type=hidden]), select").length < 2;
  const wrappers = [...ancestry(el)].slice(1, 1 + WIDGET_DEPTH).filter(holdsOnlyIt);
  return wrappers.map((up) => shownText(up, listsOf(el)[0])).find(Boolean) ?? "";
}

/** Whether a choice is made already. In a multiple choice, a second click would undo it. */
function hasChosen(el, wanted) {
  if (tag(el) === "select")
    return [...el.selectedOptions].some((option) => loosely(option.label) === loosely(wanted));
  if (role(el) !== "listbox") return !takesText(el) && loosely(value(el)) === loosely(wanted);
  return chosenOptions(el).some((option) => loosely(name(option)) === loosely(wanted));
}

/** A select's caller may name an option by its value, which the combobox does not show. */
function labelIn(select, wanted) {
  const options = [...select.options];
  if (options.some((option) => loosely(option.label) === loosely(wanted))) return wanted;
  return options.find((option) => option.value === wanted)?.label ?? wanted;
}

Object.assign(api, {
  /** `n` is a combobox, a list box, or the select for which a combobox is shown. */
  beginChoice(n, given) {
    const source = element(n);
    const isSelect = tag(source) === "select";
    const el = isSelect ? comboboxFor(source) : source;
    const wanted = isSelect ? labelIn(source, given) : given;
    const isOpen = role(el) === "listbox" || attr(el, "aria-expanded") === "true";
    const otherOptions = new Set(isOpen ? [] : select(OPTIONS).filter(visible));
    choosing = { el, wanted, otherOptions, shownBefore: shownChoice(el) };
    return {
      number: number(el),
      wanted,
      isOpen,
      isChosen: hasChosen(source, wanted),
      keepsText: takesText(el),
    };
  },

  /** Wait `ms` at most for the option. With `untilOpen`, any option or search field will do. */
  async offer(ms, untilOpen) {
    const deadline = performance.now() + ms;
    for (;;) {
      await pageReacted;
      const options = offeredOptions();
      const option = wantedAmong(options);
      const canSearch = takesText(focused());
      const isOpen = options.length > 0 || canSearch;
      if (option || (untilOpen && isOpen) || performance.now() >= deadline) {
        return {
          option: option ? { number: number(option), label: clip(name(option), 200) } : null,
          offered: options.length ? listLabels(options, (each) => clip(name(each), 200)) : null,
          searchField: canSearch ? number(focused()) : null,
        };
      }
      await nextChange(100);
    }
  },

  /** Wait up to `ms` for the combobox to show the option's `label`. Say what it shows. */
  async outcomeOfChoice(label, ms) {
    const { el, shownBefore } = choosing;
    const deadline = performance.now() + ms;
    const showsLabel = () => !el.isConnected || loosely(shownChoice(el)).includes(loosely(label));
    await pageReacted;
    while (!showsLabel() && performance.now() < deadline) await nextFrame();
    const shown = shownChoice(el);
    return { showsLabel: showsLabel(), hasChanged: shown !== shownBefore, shown: clip(shown, 200) };
  },
});
