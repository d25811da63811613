// Fetches the page again, each second while it is live and whenever the user moves in time, and shows its status.
//
// Other scripts can join in through three events on the document:
//   clew:poll     before a background refresh. Parameters added to `detail.url` apply to that request only.
//   clew:patch    before a fetched page is applied. `detail.fresh` is its document, which may be changed.
//   clew:patched  after it has been applied. `detail.settled` is false if another request follows at once.

import { patch } from "./patch.js";

const MIN_INTERVAL_MS = 1000;
const MAX_INTERVAL_MS = 10_000;
const STALE_AFTER_MS = 3000; // How long a refresh may be overdue before the page stops saying "Live".
const FETCH_TIMEOUT_MS = 30_000;
const LABELS = { paused: "Paused", stale: "Stale", offline: "Offline" };

const $ = (id) => document.getElementById(id);
const announce = (name, detail) => document.dispatchEvent(new CustomEvent(`clew:${name}`, { detail }));
const withoutHash = (url) => url.split("#")[0];
const isLive = () => document.body.classList.contains("live");
const hasSelection = () => !getSelection().isCollapsed;

export let wantedUrl = withoutHash(location.href); // The page that is shown, or that the user has asked for since.
let travelling = false; // Whether the user has asked for a page that is not yet shown.
let queued = false;
let fetching = false;
let timer;
let dueAt = Date.now() + MIN_INTERVAL_MS; // The wall clock, which unlike performance.now() runs on during sleep.
let failure = null; // Why the last fetch failed, as { status, reason }.
let serverStatus = $("present")?.dataset.status; // "stale" if the server itself said that its state may be old.

export function travel(url) {
  wantedUrl = withoutHash(url);
  travelling = true;
  document.documentElement.classList.add("travelling");
  refresh();
}

// One request runs at a time. Calls made meanwhile lead to one more, for wherever the user has got to by then.
export async function refresh() {
  queued = true;
  if (fetching) return;
  fetching = true;
  clearTimeout(timer);
  let took = 0;
  while (queued) {
    queued = false;
    const started = performance.now();
    await load();
    took = performance.now() - started;
  }
  fetching = false;
  document.documentElement.classList.remove("travelling");
  // A page that is slow to render is fetched less often, so that watching it does not load the server.
  scheduleRefresh(Math.min(Math.max(MIN_INTERVAL_MS, 5 * took), MAX_INTERVAL_MS));
}

export function scheduleRefresh(delay = MIN_INTERVAL_MS) {
  clearTimeout(timer);
  timer = setTimeout(poll, delay);
  if (!failure && !hasSelection()) dueAt = Date.now() + delay;
  showStatus();
}

function poll() {
  if ((isLive() || failure) && !document.hidden && !hasSelection()) return refresh();
  clearTimeout(timer);
  timer = setTimeout(poll, MIN_INTERVAL_MS);
}

async function load() {
  const [asked, isBackground] = [wantedUrl, !travelling];
  let response, fresh;
  try {
    response = await fetch(isBackground ? pollUrl(asked) : asked, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });
    fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    failure = { status: "offline", reason: "The server does not answer." };
    return;
  }
  if (response.status >= 500) {
    const said = fresh.querySelector("[role=alert] p")?.textContent;
    failure = { status: said ? "stale" : "offline", reason: said ?? "The server does not answer." };
    return;
  }
  // The session has ended, or the URL is refused: that page cannot be patched in.
  if (!fresh.getElementById("time")) return location.assign(asked);
  // Text that was selected while the request ran must survive too.
  if (isBackground && hasSelection() && isLive()) return;

  failure = null;
  serverStatus = fresh.getElementById("present").dataset.status;
  announce("patch", { fresh });
  patch(document.body, fresh.body, { keepFormsInUse: isBackground });
  document.title = fresh.title;
  if (!queued) {
    travelling = false;
    if (!isBackground) wantedUrl = response.url;
    if (!isBackground && wantedUrl !== withoutHash(location.href)) history.replaceState(null, "", wantedUrl);
  }
  announce("patched", { settled: !queued });
}

// `poll` names the parameters that other scripts added, so that the server leaves them out of the page's links.
function pollUrl(pageUrl) {
  const [own, url] = [new URL(pageUrl).searchParams, new URL(pageUrl)];
  announce("poll", { url });
  for (const name of [...url.searchParams.keys()]) if (!own.has(name)) url.searchParams.append("poll", name);
  return url;
}

function showStatus() {
  if (failure) {
    $("outdated").hidden = false;
    setText($("outdated-reason"), failure.reason);
  }
  if (!isLive()) return;
  const overdue = Date.now() > dueAt + STALE_AFTER_MS;
  const status = failure?.status ?? (hasSelection() ? "paused" : overdue ? "stale" : serverStatus);
  const pill = $("present");
  setText(pill, LABELS[status] ?? "Live");
  pill.title = status === "paused" ? "Updates are paused while text is selected. Click to resume." : "";
  if (status) pill.dataset.status = status;
  else delete pill.dataset.status;
}

// Setting the same text again would end a selection that includes it, and make a screen reader repeat it.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function resume() {
  showStatus();
  if (Date.now() > dueAt && !fetching) poll();
}

if ($("time")) {
  setInterval(showStatus, MIN_INTERVAL_MS / 2);
  document.addEventListener("selectionchange", resume);
  document.addEventListener("visibilitychange", resume);
}
