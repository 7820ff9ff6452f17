// Cancels a navigation to a URL such as mailto:, for which Chrome would start a program.
// This file runs alone, before the page's scripts, in a Chrome whose PATH cannot prevent that.
navigation.addEventListener("navigate", (event) => {
  if (!/^(https?|about|blob|data):/.test(event.destination.url)) event.preventDefault();
});
