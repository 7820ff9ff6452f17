// Telling Python of what Chrome's own events do not show. `signal` is a binding that frames.py adds.

// A link with the `download` attribute makes a request that no network event reports.
globalThis.navigation?.addEventListener("navigate", (event) => {
  if (event.downloadRequest !== null) globalThis.signal?.("download");
});
addEventListener("drop", () => globalThis.signal?.("drop"), true);
