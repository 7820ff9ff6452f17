// A document's markup, its visible text, and its origin's web storage.

/** A copy in a document that is not shown, where nothing loads and no custom element runs. */
function copyWithoutPasswords(el) {
  const copy = document.implementation.createHTMLDocument().importNode(el, true);
  const inside = Element.prototype.querySelectorAll.call(copy, "input[value]");
  for (const input of [copy, ...inside]) {
    if (isPassword(input) && attr(input, "value")) input.setAttribute("value", "********");
  }
  return copy;
}

function webStorage(type) {
  try {
    return type === "local" ? localStorage : sessionStorage;
  } catch {
    throw new Refusal("This page has no web storage. Open a page of the site first.");
  }
}

const comparable = (text) => clean(text).normalize("NFKC").toLowerCase();

Object.assign(api, {
  markup(n, outer, maxLength) {
    const copy = copyWithoutPasswords(n ? element(n) : document.documentElement);
    const hasDoctype = !n && outer && document.doctype;
    const doctype = hasDoctype ? new XMLSerializer().serializeToString(document.doctype) : "";
    return (doctype + (outer ? copy.outerHTML : copy.innerHTML)).slice(0, maxLength);
  },

  showsText(text) {
    const top = document.body ?? document.documentElement;
    return !!top && comparable(shownText(top)).includes(comparable(text));
  },

  storedKeys(type) {
    const storage = webStorage(type);
    return Array.from({ length: storage.length }, (_, n) => storage.key(n)).sort();
  },
  storedValues: (type, keys) => keys.map((key) => webStorage(type).getItem(key)),
  store(type, key, value) {
    const storage = webStorage(type);
    try {
      storage.setItem(key, value);
    } catch {
      throw new Refusal("The value does not fit in the site's storage.");
    }
  },
  unstore(type, keys) {
    for (const key of keys) webStorage(type).removeItem(key);
  },
});
