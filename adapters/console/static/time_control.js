// Moves the page in time: by the slider, by dragging a [data-seek] chart, and by [data-travel] links.

import { travel, wantedUrl } from "./live.js";

const TOUCH_SLOP_PX = 16; // How far sideways a finger must move on a chart before it seeks.

const $ = (id) => document.getElementById(id);

let dragWindow = null; // The slider's range of time, frozen during a drag so that the scale does not shift.
let press = null; // The pointer that is down on a chart, as { plot, id, x, y, seeking }.

function seekToSlider() {
  const slider = $("slider");
  if (!dragWindow) {
    dragWindow = { ...slider.dataset };
    history.pushState(null, "", location.href);
  }
  const [start, end, fraction] = [Number(dragWindow.start), Number(dragWindow.end), slider.value / slider.max];
  const precision = end - start > 1000 * slider.max ? 1000 : 1;
  const time = new Date(Math.round((start + fraction * (end - start)) / precision) * precision);
  $("goto").value = time.toLocaleString("sv-SE"); // Sweden's format is that of ISO 8601.
  const url = new URL(wantedUrl);
  for (const name of ["at", "until", "goto", "was", ...dragWindow.paging.split(" ")]) url.searchParams.delete(name);
  if (fraction < 1 || !("reachesEnd" in dragWindow)) {
    url.searchParams.set("at", time.toISOString());
    // Without `until`, the server would centre the window on the new time, and move the chart under the pointer.
    if (!("whole" in dragWindow)) url.searchParams.set("until", dragWindow.end);
  }
  travel(url.href.replaceAll("%3A", ":"));
}

function pressChart(event) {
  const plot = event.target.closest("[data-seek]");
  if (!plot || event.button !== 0 || !event.isPrimary) return;
  // A mouse seeks at once. A finger or a pen may be starting to scroll, or tapping to read a value.
  press = { plot, id: event.pointerId, x: event.clientX, y: event.clientY, seeking: event.pointerType === "mouse" };
  plot.setPointerCapture(event.pointerId);
  dragChart(event);
}

function dragChart(event) {
  if (press?.id !== event.pointerId) return;
  const [dx, dy] = [Math.abs(event.clientX - press.x), Math.abs(event.clientY - press.y)];
  press.seeking ||= dx >= TOUCH_SLOP_PX && dx > 2 * dy;
  if (!press.seeking || !press.plot.isConnected) return;
  // The plot's own box would include the labels of the vertical axis, which overflow it.
  const left = press.plot.parentNode.getBoundingClientRect().right - press.plot.clientWidth;
  $("slider").value = ($("slider").max * (event.clientX - left)) / press.plot.clientWidth;
  seekToSlider();
}

function followLink(event) {
  const link = event.target.closest("a[data-travel]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  getSelection().removeAllRanges();
  if (link.href !== location.href) history.pushState(null, "", link.href);
  travel(link.href);
}

// A control that a script or the user has set ignores its `value` attribute, which is all that a patch changes.
function showRenderedTime() {
  if (document.activeElement !== $("goto")) $("goto").form.reset();
  if (!dragWindow) $("slider").value = $("slider").defaultValue;
}

export function listenToTimeControl() {
  addEventListener("input", (event) => event.target.id === "slider" && seekToSlider());
  addEventListener("pointerdown", pressChart);
  addEventListener("pointermove", dragChart);
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => (press = dragWindow = null));
  for (const type of ["keyup", "focusout"]) addEventListener(type, () => press || (dragWindow = null));
  addEventListener("click", followLink);
  addEventListener("popstate", () => travel(location.href));
  document.addEventListener("clew:patched", (event) => event.detail.settled && showRenderedTime());
  addEventListener("focusout", (event) => event.target.id === "goto" && showRenderedTime());
  addEventListener("keydown", (event) => event.key === "Escape" && event.target.id === "goto" && event.target.form.reset());
}
