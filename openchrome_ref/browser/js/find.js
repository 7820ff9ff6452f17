// Finding elements by a description: words from the element's name, and perhaps its kind.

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
  // Some writing systems put no spaces between words, so their words match inside others.
  const has = (list, word) => list.some((w) => w === word || (word > "\u0e00" && w.includes(word)));
  if (rest.every((word) => has(named, word))) return 2;
  if (!CONTROLS.has(kind)) return 0;
  const extra = ["id", "name", "type", "placeholder", "title"].map((key) => attr(el, key) ?? "");
  const all = [...named, ...tokens(extra.join(" ") + " " + caption(el, kind))];
  return rest.every((word) => has(all, word)) ? 1 : 0;
}

/** The elements that a description selects if it is a CSS selector. */
function selectedByDescription(text) {
  if (!/^\w*[#.[]\S/.test(text)) return [];
  try {
    document.createDocumentFragment().querySelector(text);
  } catch {
    return []; // It is not valid CSS, so it is words.
  }
  return selectForCaller(text);
}

const dropdownOf = (el) => {
  const select = tag(el) === "option" && closest(el, "select");
  return select && role(select) === "combobox" ? select : null;
};

/** An element's name, and then the words on it if they differ. */
function titlesOf(el, kind, control) {
  if (tag(el) === "option") return [optionLabel(el)];
  if (!control) return [label(el), shownText(el)].filter(Boolean);
  return [...new Set([name(el, kind), caption(el, kind)])];
}

function candidates(text) {
  const query = tokens(text);
  const selected = selectedByDescription(text);
  const isInert = inertTest();
  const found = [];
  for (const el of selected.length ? selected : select(":not(html, head, head *, script, style)")) {
    const kind = role(el);
    // A clickable container is found by its parts, because its text may be the whole page's.
    const takesClicks = clickable(el, getComputedStyle(el));
    const isControl = CONTROLS.has(kind) || (takesClicks && kind !== "row" && isOneTarget(el));
    const named =
      [...children(el)].some((node) => node instanceof Text && node.data.trim()) ||
      is(el, `p, [aria-label], ${CELL_ROLES}`) ||
      ["heading", "image"].includes(kind) ||
      (takesClicks && kind === "row");
    if (!isControl && !named && !selected.length) continue;
    const titles = titlesOf(el, kind, isControl);
    const scores = titles.map((title) => stars(query, el, kind, title));
    const score = selected.length ? 3 : Math.max(0, ...scores);
    if (!score || !visible(surface(dropdownOf(el) ?? el))) continue;
    const control =
      isControl && !dropdownOf(el) && !isInert(el) && isReachable(el) && !isClippedAway(el);
    const title = titles[Math.max(scores.indexOf(score), 0)] ?? "";
    found.push({ el, kind, title, score, control });
  }
  return found;
}

/** Drop the wrapper around another match, and the text inside a matching control or its label. */
function withoutDuplicates(found) {
  const controls = new Set(found.filter((match) => match.control).map((match) => match.el));
  const wrappers = new Set(found.flatMap((match) => [...ancestry(match.el)].slice(1)));
  const controlWrappers = new Set([...controls].flatMap((el) => [...ancestry(el)].slice(1)));
  const isWrapper = ({ el, kind, control }) =>
    !CONTROLS.has(kind) && (control ? controlWrappers : wrappers).has(el);
  const isTextOfControl = ({ el, control }) =>
    !control && ancestry(el).some((up) => controls.has(up) || controls.has(controlOf(up)));
  return found.filter((match) => !isWrapper(match) && !isTextOfControl(match));
}

function describeMatch({ el, kind, title, score, control, rank }) {
  const { x, y, width, height } = boundsOf(surface(dropdownOf(el) ?? el));
  const shownKind = kind || (control ? "generic" : "text");
  const leadsToUrl = kind === "link" && !/^(#?$|javascript:)/.test(attr(el, "href") ?? "");
  return {
    number: number(el),
    line: `${ref(el)} ${shownKind}: ${quote(clip(title, 120))}`,
    stars: score,
    rank,
    href: leadsToUrl && typeof el.href === "string" && el.href.length < 10000 ? el.href : null,
    x: x + width / 2,
    y: y + height / 2,
  };
}

api.find = (text, limit) => {
  const matches = withoutDuplicates(candidates(text));
  const modal = select("dialog:modal, [aria-modal=true]").findLast(visible);
  for (const match of matches) {
    const inModal = modal && within(match.el, modal);
    match.rank = match.score * 2 + (match.control ? 3 : 0) + (inModal ? 0.5 : 0);
    // A click is meant for the widget that is shown, not for a select's hidden parts.
    if (dropdownOf(match.el) || (tag(match.el) === "select" && comboboxFor(match.el)))
      match.rank -= 0.25;
  }
  // Among equals, a name that begins with the query comes first. They stay ambiguous for a click.
  const phrase = tokens(text).join(" ");
  const begins = (match) => tokens(match.title).join(" ").startsWith(phrase);
  const leading = new Set(matches.filter(begins));
  matches.sort((a, b) => b.rank - a.rank || leading.has(b) - leading.has(a));
  return { count: matches.length, matches: matches.slice(0, limit).map(describeMatch) };
};
