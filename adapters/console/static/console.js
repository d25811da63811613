// The server draws every page. This asks for the page again: each second while it is live, and as the time is changed.

import { patch } from "./patch.js";

const PAUSE_MS = 1000;
const PATIENCE_MS = 30_000;
const $ = (id) => document.getElementById(id);

let wanted = location.href;
let stale = false;
let loading = false;
let alarm;
let dragged = null; // The slider's stretch of time, held still while it is being moved.

// Only one request is under way at a time, and the next is for wherever the visitor has got to by then.
async function refresh() {
  stale = true;
  if (loading) return;
  loading = true;
  clearTimeout(alarm);
  let took = 0;
  while (stale) {
    stale = false;
    const started = performance.now();
    $("offline").hidden = await load(wanted).catch(() => false);
    took = performance.now() - started;
  }
  loading = false;
  document.documentElement.classList.remove("travelling");
  // A page that is slow to draw is asked for less often, so that watching it does not load the server.
  alarm = setTimeout(keepLive, Math.min(Math.max(PAUSE_MS, 5 * took), 10 * PAUSE_MS));
}

async function load(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status >= 500) return false;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!fresh.getElementById("time")) {
    location.assign(address);
    return true;
  }
  const behind = [...document.querySelectorAll("[data-follow]")].filter(
    (box) => box.scrollHeight - box.scrollTop - box.clientHeight > 8,
  );
  fresh.getElementById("offline").hidden = $("offline").hidden;
  patch(document.body, fresh.body);
  document.title = fresh.title;
  follow(behind);
  if (!stale) {
    if (!$("instant").matches(":focus")) $("instant").value = $("instant").defaultValue;
    if (!dragged) $("slider").value = $("slider").defaultValue;
    wanted = response.url;
    if (wanted !== location.href.split("#")[0]) history.replaceState(null, "", wanted);
  }
  return true;
}

function keepLive() {
  const due = document.body.classList.contains("live") || !$("offline").hidden;
  const busy = document.hidden || dragged || !getSelection().isCollapsed || $("instant").matches(":focus");
  if (due && !busy) refresh();
  else alarm = setTimeout(keepLive, PAUSE_MS);
}

function follow(except = []) {
  for (const box of document.querySelectorAll("[data-follow]")) {
    if (!except.includes(box)) box.scrollTop = box.scrollHeight;
  }
}

function travel(address) {
  wanted = address;
  document.documentElement.classList.add("travelling");
  refresh();
}

function slide() {
  const slider = $("slider");
  if (!dragged) {
    dragged = { ...slider.dataset };
    history.pushState(null, "", location.href);
  }
  const [start, end, part] = [Number(dragged.start), Number(dragged.end), slider.value / slider.max];
  const grain = end - start > 1000 * slider.max ? 1000 : 1;
  const time = new Date(Math.round((start + part * (end - start)) / grain) * grain);
  $("instant").value = time.toLocaleString("sv-SE"); // Swedish is written as ISO 8601 is.
  const address = new URL(wanted);
  for (const name of ["at", "until", "before", "skip"]) address.searchParams.delete(name);
  if (part < 1 || !("reachesEnd" in dragged)) {
    address.searchParams.set("at", time.toISOString());
    // Left to itself the server would centre the window on the new time, and move the chart under the pointer.
    if (!("whole" in dragged)) address.searchParams.set("until", dragged.end);
  }
  travel(address.href.replaceAll("%3A", ":"));
}

function seek(event) {
  const plot = event.target.closest("[data-seek]");
  if (!plot || event.buttons !== 1 || (event.type === "pointermove" && !plot.hasPointerCapture(event.pointerId))) return;
  plot.setPointerCapture(event.pointerId);
  const left = plot.parentNode.getBoundingClientRect().right - plot.clientWidth;
  $("slider").value = ($("slider").max * (event.clientX - left)) / plot.clientWidth;
  slide();
}

function listen() {
  addEventListener("input", (event) => event.target.id === "slider" && slide());
  addEventListener("pointerdown", seek);
  addEventListener("pointermove", seek);
  for (const type of ["pointerup", "pointercancel", "keyup", "focusout"]) addEventListener(type, () => (dragged = null));
  addEventListener("popstate", () => travel(location.href));
  addEventListener("click", (event) => {
    const link = event.target.closest("a[data-travel]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    history.pushState(null, "", link.href);
    travel(link.href);
  });
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") document.querySelector("details[open]")?.removeAttribute("open");
  });
}

const zone = `clew-zone=${encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone)}`;
const zoneWasKnown = document.cookie.split("; ").includes(zone);
document.cookie = `${zone}; path=/; max-age=31536000; samesite=lax`;

if ($("time")) {
  listen();
  follow();
  if (zoneWasKnown) alarm = setTimeout(keepLive, PAUSE_MS);
  else refresh();
}
