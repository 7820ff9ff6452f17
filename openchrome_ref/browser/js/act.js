// The page's half of an action: is the element ready, did the press land, what changed.

const FRAME_MS = 16;
const STILL_MS = 100; // how long something that a timer moves must rest
const MAX_CHANGES = 10;
const MAX_RECORDS = 1000;
const EVERYTHING = { subtree: true, childList: true, attributes: true, characterData: true };
const POINTS = [
  [0.5, 0.5],
  [0.2, 0.2],
  [0.8, 0.8],
  [0.8, 0.2],
  [0.2, 0.8],
];
const PRESS = [
  "pointerdown",
  "mousedown",
  "pointerup",
  "mouseup",
  "click",
  "auxclick",
  "dblclick",
  "contextmenu",
];
const STIRRING = ["pointermove", "pointerup", "keyup", "scroll", "input"];
const GEOMETRY = /^(transform|translate|scale|left|top|right|bottom|margin)/;
const PICKERS = words("color date datetime-local month range time week");

// Unlike setTimeout, this also works where a sandbox has turned scripts off.
const delay = (ms) =>
  new Promise((done) => AbortSignal.timeout(ms).addEventListener("abort", done));
const task = () => delay(0);
// Chrome draws no frames for a frame that is out of sight, hence the delay.
const frame = () => Promise.race([new Promise(requestAnimationFrame), delay(100)]);

/** Hear `types` before the page does, until the returned function is called. */
function intercept(types, listener) {
  const stop = new AbortController();
  for (const type of types)
    addEventListener(type, listener, { capture: true, signal: stop.signal });
  return () => stop.abort();
}

function under(x, y) {
  let el = document.elementFromPoint(x, y);
  for (let inner; el && (inner = shadow(el)?.elementFromPoint(x, y)) && inner !== el;) el = inner;
  return el;
}

function hits(el, x, y) {
  const hit = under(x, y);
  if (hit && hit === el.getRootNode().host) return el.querySelector("slot") !== null; // slotted text
  return [...ancestry(hit)].some((up) => up === el || up.control === el);
}

function focused() {
  let el = document.activeElement;
  while (el && shadow(el)?.activeElement) el = shadow(el).activeElement;
  return el;
}

// Readiness. Each check gives a point, or `why` not yet.

const restyled = new WeakMap();
new MutationObserver((records) => {
  for (const { target } of records) restyled.set(target, performance.now());
}).observe(document, { subtree: true, attributeFilter: ["style"] });

function covered(x, y) {
  const hit = under(x, y);
  return { why: hit ? `it is covered by ${describe(hit)}` : "it is outside the viewport" };
}

function spot(el) {
  let miss;
  for (const rect of surface(el).getClientRects()) {
    const left = Math.max(rect.left, 0),
      width = Math.min(rect.right, innerWidth) - left;
    const top = Math.max(rect.top, 0),
      height = Math.min(rect.bottom, innerHeight) - top;
    for (const [across, down] of width > 0 && height > 0 ? POINTS : []) {
      const point = { x: left + width * across, y: top + height * down };
      if (hits(el, point.x, point.y)) return point;
      miss ??= point;
    }
  }
  return covered(miss?.x ?? -1, miss?.y ?? -1);
}

const ending = ({ playState, effect }) =>
  playState === "running" && effect.getComputedTiming().endTime < Infinity;

function moving(el) {
  const slides = (animation) =>
    ending(animation) &&
    animation.effect
      .getKeyframes()
      .flatMap(Object.keys)
      .some((property) => GEOMETRY.test(property));
  return [...ancestry(el)].some((up) => up.getAnimations().some(slides));
}

async function still(el) {
  const lately = [...ancestry(el)].some((up) => performance.now() - restyled.get(up) < STILL_MS);
  const needed = lately ? STILL_MS : FRAME_MS;
  const since = restingSince(el);
  while (performance.now() - since < needed) {
    await frame();
    if (restingSince(el) !== since) return false;
  }
  return !moving(el);
}

async function readiness(el, { enabled, scroll }) {
  const unfit = () =>
    !visible(surface(el)) ? "it is not visible" : enabled && disabled(el) ? "it is disabled" : "";
  if (unfit()) return { why: unfit() };
  if (scroll || spot(el).why)
    surface(el).scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
  if (!(await still(surface(el)))) return { why: "it keeps moving" };
  return unfit() ? { why: unfit() } : spot(el);
}

const aim = async (n, how) => ({
  ...(await readiness(element(n), how)),
  name: describe(element(n)),
});

/** A point in the frame `n`, in this document's coordinates. */
function outward(n, x, y) {
  const el = element(n),
    rect = el.getBoundingClientRect(),
    style = getComputedStyle(el);
  return {
    x:
      rect.left +
      (x + el.clientLeft + parseFloat(style.paddingLeft)) * (rect.width / el.offsetWidth),
    y:
      rect.top +
      (y + el.clientTop + parseFloat(style.paddingTop)) * (rect.height / el.offsetHeight),
  };
}

async function aimThrough(n, x, y) {
  if (!(await still(element(n)))) return { why: "its frame keeps moving" };
  const point = outward(n, x, y);
  return under(point.x, point.y) === element(n) ? point : covered(point.x, point.y);
}

// A page can change between aiming and pressing. The guard swallows a press that would miss.

let missed = null;
let unguard = () => {};

function guard(n) {
  const el = n && element(n);
  unguard();
  missed = null;
  unguard = intercept(PRESS, (event) => {
    if (!event.isTrusted || (!missed && event.type !== "pointerdown")) return;
    if (!missed && el && hits(el, event.clientX, event.clientY)) return unguard();
    missed ??= covered(event.clientX, event.clientY).why;
    event.preventDefault();
    event.stopImmediatePropagation();
  });
}

// Filling.

function field(n) {
  const el = element(n);
  return (
    (tag(el) === "label" && el.control) ||
    shadow(el)?.querySelector("input, textarea, select") ||
    el
  );
}

function option(el, wanted) {
  const all = [...el.options];
  const loose = (text) => clean(text).toLowerCase();
  const found =
    all.find((o) => o.value === wanted) ??
    all.find((o) => o.label === wanted) ??
    all.find((o) => loose(o.label) === loose(wanted) || loose(o.value) === loose(wanted));
  if (!found)
    throw new Refusal(`${describe(el)} has no option ${quote(wanted)}. It has ${options(el)}.`);
  if (found.matches(":disabled"))
    throw new Refusal(`The option ${quote(found.label)} is disabled.`);
  return found;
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

// Changes.

let records = [];
let calm = null; // resolves when the page has had its turn after what happened last
let scrolled = null;
let unwatch = () => {};

// Pages answer a gesture or a response by the next frame, and a new value or a change of their own in a task.
function stir(slowly) {
  calm = Promise.all([calm, slowly ? frame().then(task) : task()]).then(() => {});
}

function watch() {
  unwatch();
  const observer = new MutationObserver((batch) => {
    stir(false);
    records.push(...batch.slice(0, MAX_RECORDS - records.length));
  });
  for (const root of roots()) observer.observe(root, { ...EVERYTHING, attributeOldValue: true });
  const stop = intercept(STIRRING, ({ type, target }) => {
    stir(type !== "input");
    if (type === "scroll") scrolled = target;
  });
  unwatch = () => {
    observer.disconnect();
    stop();
    records = [];
    scrolled = null;
  };
}

/** The nodes that came, those that went, and the elements whose attributes changed. */
function touched() {
  const added = new Set(),
    removed = new Set(),
    altered = new Set();
  for (const { type, target, attributeName, oldValue, addedNodes, removedNodes } of records) {
    if (UNSEEN.has(target.localName)) continue;
    if (type === "characterData") added.add(target);
    if (type === "attributes" && attr(target, attributeName) !== oldValue) altered.add(target);
    for (const node of addedNodes) added.add(node);
    for (const node of removedNodes) if (!added.delete(node)) removed.add(node);
  }
  return { added, removed, altered };
}

/** The transitions of what was touched: a panel that is fading in has not arrived yet. */
function transitions() {
  const { added, altered } = touched();
  return document
    .getAnimations()
    .filter(
      (animation) =>
        ending(animation) &&
        (added.has(animation.effect.target) || altered.has(animation.effect.target)),
    );
}

function changes() {
  const { added, removed, altered } = touched();
  const fresh = new Set(
    [...added].map((node) => (node instanceof Element ? node : node.parentElement)),
  );
  const wording = (node) =>
    !UNSEEN.has(node.localName) && !(node instanceof Comment) && clip(clean(node.textContent), 120);
  const signs = new Map(); // by line, so that nothing is said twice
  const say = (sign, line) => signs.has(line) || signs.set(line, sign);
  for (const el of new Set([...fresh, ...altered])) {
    if (!el?.isConnected || signs.size > MAX_CHANGES) continue;
    if (!fresh.has(el) && is(el, "html, body")) continue;
    if ([...ancestry(el)].slice(1).some((up) => fresh.has(up))) continue;
    if (el.checkVisibility({ visibilityProperty: true })) {
      const lines = outline(el, { mode: "ax" }).filter((line) => !line.includes("\x04"));
      for (const line of fresh.has(el) ? lines : lines.slice(0, 4))
        say(fresh.has(el) ? "+" : "~", clip(line.trim(), 200));
    } else if (!fresh.has(el) && wording(el)) {
      say("~", `hidden: ${quote(wording(el))}`);
    }
  }
  for (const node of removed)
    if (!node.isConnected && wording(node)) say("-", quote(wording(node)));
  const lines = [...signs].slice(0, MAX_CHANGES).map(([line, sign]) => `${sign} ${line}`);
  if (signs.size > MAX_CHANGES) lines.push("… and more: use read_page");
  const box = scrolled instanceof Element ? scrolled : scrolled && document.scrollingElement;
  if (box?.isConnected) {
    const [x, y, end] = [box.scrollLeft, box.scrollTop, box.scrollHeight - box.clientHeight].map(
      Math.round,
    );
    lines.push(
      `~ ${scrolled === document ? "page" : describe(box)} scrolled to x=${x}, y=${y} of ${end}`,
    );
  }
  return lines;
}

Object.assign(api, {
  aim,
  aimThrough,
  outward,
  frame,
  guard,
  watch,
  changes,
  missed: () => (unguard(), missed),
  finish(keepWatching) {
    unguard();
    if (!keepWatching) unwatch();
  },

  /** The changes, once the page has had a turn without making more, or after `ms`. */
  async quiet(ms, answered) {
    if (answered) stir(true); // a response is drawn some tasks after it arrives
    const until = performance.now() + ms;
    for (let awaited; awaited !== calm && performance.now() < until;) {
      await (awaited = calm);
      const running = transitions().map((animation) => animation.finished);
      if (running.length) await Promise.allSettled(running).then(() => stir(true));
    }
    return changes();
  },

  /** Resolves at the next change, or after `ms`. */
  change: (ms) =>
    new Promise((resolve) => {
      const done = () => (observer.disconnect(), resolve(frame()));
      const observer = new MutationObserver(done);
      observer.observe(document, EVERYTHING);
      delay(ms).then(done);
    }),

  /** Aims at a field. With no frame around it left to check, its text is selected at once. */
  async aimAtField(n, how) {
    const el = field(n);
    const about = { number: number(el), kind: fieldKind(el), secret: isPassword(el) };
    const point = await aim(about.number, how);
    if (!point.why && about.kind === "text" && window === top) api.selectAll(about.number);
    return { ...about, ...point };
  },
  checked: (n) => checked(element(n)),
  async becomes(n, wanted, ms) {
    const until = performance.now() + ms;
    while (checked(element(n)) !== wanted && performance.now() < until) await frame();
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

  /** Fire a real `change`, as leaving the field does, but keep the focus; then read it back. */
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
    await calm;
    return el.select ? el.value : el.innerText;
  },

  /** Which keys a date or colour picker takes depends on the locale, so it is set instead. */
  pick(n, wanted) {
    const el = element(n);
    const trial = Object.assign(el.cloneNode(), { value: wanted });
    if (wanted && !trial.value)
      throw new Refusal(`${quote(wanted)} is not a ${el.type} in ISO 8601 form.`);
    focus(el);
    el.value = wanted;
    for (const type of ["input", "change"])
      el.dispatchEvent(new Event(type, { bubbles: true, composed: true }));
  },

  option(n, wanted) {
    const el = element(n),
      found = option(el, wanted);
    const usable = [...el.options].filter(
      (o) => !o.matches(":disabled") && getComputedStyle(o).display !== "none",
    );
    const list = el.multiple || el.size > 1;
    if (!list) focus(el);
    return {
      number: number(found),
      label: clean(found.label),
      selected: found.selected,
      list,
      multiple: el.multiple,
      steps: usable.indexOf(found) - usable.indexOf(el.selectedOptions[0]),
      fromTop: !usable.includes(el.selectedOptions[0]),
    };
  },
  selected: (n) => numbered.get(n).el.selected,
});
