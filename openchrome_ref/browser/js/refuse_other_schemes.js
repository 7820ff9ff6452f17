// Cancels a navigation to a URL such as mailto:. Chrome would start a program, or ask whether to
// in a prompt that blocks all input to the page.
// This file also runs alone, before the page's scripts, in a Chrome whose PATH lets programs start.
const isWebPage = (url) => /^(https?|about|blob|data):/.test(url);
navigation.addEventListener("navigate", (event) => {
  if (!isWebPage(event.destination.url)) event.preventDefault();
});
