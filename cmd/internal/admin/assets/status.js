// The server draws the page. This only fetches it anew, and says when it cannot.
"use strict";

async function refresh() {
  let lost = false;
  try {
    // A relative address would inherit a login from the page's own, and fetch refuses those.
    const response = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(4000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const next = page.querySelector("main");
    lost = !response.ok || !next;
    if (!lost) document.title = page.title;
    // Replacing the page would take away the text that somebody is copying.
    if (!lost && getSelection().isCollapsed) document.querySelector("main").replaceWith(next);
  } catch {
    lost = true;
  }
  document.getElementById("lost").hidden = !lost;
}

(async () => {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 2000));
    if (!document.hidden) await refresh();
  }
})();
