// Recording what changes in a document during an action, and describing it.

const MAX_CHANGES = 10;
const MAX_RECORDS = 1000;
const INPUT_EVENTS = ["pointermove", "pointerup", "keyup", "scroll", "input"];

let records = [];
let pageReacted = null; // It resolves when the page has had time to react to the latest event.
let scrolled = null;
let unwatch = () => {};

/** A page reacts to a gesture or a response by the next frame, and to other events in a task. */
function expectReaction({ byNextFrame }) {
  const reaction = byNextFrame ? nextFrame().then(nextTask) : nextTask();
  pageReacted = Promise.all([pageReacted, reaction]).then(() => {});
}

function watch() {
  unwatch();
  const observer = new MutationObserver((batch) => {
    expectReaction({ byNextFrame: false });
    records.push(...batch.slice(0, MAX_RECORDS - records.length));
  });
  for (const root of roots()) observer.observe(root, { ...ALL_MUTATIONS, attributeOldValue: true });
  const stop = intercept(INPUT_EVENTS, ({ type, target }) => {
    expectReaction({ byNextFrame: type !== "input" });
    if (type === "scroll") scrolled = target;
  });
  unwatch = () => {
    observer.disconnect();
    stop();
    records = [];
    scrolled = null;
  };
}

/** The nodes that were added or removed, and the elements whose attributes changed. */
function touched() {
  const added = new Set();
  const removed = new Set();
  const altered = new Set();
  for (const { type, target, attributeName, oldValue, addedNodes, removedNodes } of records) {
    if (UNSEEN.has(target.localName)) continue;
    if (type === "characterData") added.add(target);
    if (type === "attributes" && attr(target, attributeName) !== oldValue) altered.add(target);
    for (const node of addedNodes) added.add(node);
    for (const node of removedNodes) if (!added.delete(node)) removed.add(node);
  }
  return { added, removed, altered };
}

/** The running transitions of changed elements, such as a panel that is fading in. */
function transitions() {
  const { added, altered } = touched();
  return document
    .getAnimations()
    .filter(
      (animation) =>
        willEnd(animation) &&
        (added.has(animation.effect.target) || altered.has(animation.effect.target)),
    );
}

function shortText(node) {
  if (UNSEEN.has(node.localName) || node instanceof Comment) return "";
  return clip(clean(node.textContent), 120);
}

function changes() {
  const { added, removed, altered } = touched();
  const fresh = new Set(
    [...added].map((node) => (node instanceof Element ? node : node.parentElement)),
  );
  const signs = new Map(); // The keys are lines, so that no line appears twice.
  function say(sign, line) {
    if (!signs.has(line)) signs.set(line, sign);
  }
  for (const el of new Set([...fresh, ...altered])) {
    if (!el?.isConnected || signs.size > MAX_CHANGES) continue;
    if (!fresh.has(el) && is(el, "html, body")) continue;
    if ([...ancestry(el)].slice(1).some((up) => fresh.has(up))) continue;
    if (el.checkVisibility({ visibilityProperty: true })) {
      const lines = outline(el, { mode: "ax" }).filter((line) => !line.includes("\x04"));
      for (const line of fresh.has(el) ? lines : lines.slice(0, 4))
        say(fresh.has(el) ? "+" : "~", clip(line.trim(), 200));
    } else if (!fresh.has(el) && shortText(el)) {
      say("~", `hidden: ${quote(shortText(el))}`);
    }
  }
  for (const node of removed)
    if (!node.isConnected && shortText(node)) say("-", quote(shortText(node)));
  const lines = [...signs].slice(0, MAX_CHANGES).map(([line, sign]) => `${sign} ${line}`);
  if (signs.size > MAX_CHANGES) lines.push("… and more: use read_page");
  const box = scrolled === document ? document.scrollingElement : scrolled;
  if (box?.isConnected) lines.push(describeScroll(box));
  return lines;
}

function describeScroll(box) {
  const subject = scrolled === document ? "page" : describe(box);
  const x = Math.round(box.scrollLeft);
  const y = Math.round(box.scrollTop);
  return `~ ${subject} scrolled to x=${x}, y=${y} of ${box.scrollHeight - box.clientHeight}`;
}

Object.assign(api, {
  watch,
  changes,

  /** Return the changes once the page has stopped making more, or after `ms`. */
  async changesOnceQuiet(ms, gotResponse) {
    if (gotResponse) expectReaction({ byNextFrame: true });
    const deadline = performance.now() + ms;
    let awaited;
    while (awaited !== pageReacted && performance.now() < deadline) {
      awaited = pageReacted;
      await awaited;
      const running = transitions().map((animation) => animation.finished);
      if (running.length) {
        await Promise.allSettled(running);
        expectReaction({ byNextFrame: true });
      }
    }
    return changes();
  },

  finish(keepRecording) {
    unguard();
    if (!keepRecording) unwatch();
  },
});
