// Fetches the page anew every two seconds. A reload would lose the reader's selection, and would
// leave only the browser's error page once the server is down.
async function refresh() {
  try {
    const answer = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(5000) });
    if (!answer.ok) throw new Error(answer.statusText);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (getSelection().isCollapsed) document.body.replaceChildren(...page.body.childNodes);
    document.body.className = "fresh";
  } catch {
    document.body.className = "stale";
  }
  setTimeout(refresh, 2000);
}

setTimeout(refresh, 2000);
