// The Output box of an application's page. Live updates must not change what someone is reading:
// the box stays on the same container and stream, and follows new text only while it is scrolled to the end.

const END_TOLERANCE_PX = 8;
const PAUSED_NOTE = '<p class="status soft">There is new output. Scroll to the end to follow it.</p>';

const section = (root = document) => root.getElementById("output");
const box = (root = document) => root.querySelector("#output pre");
const isAtEnd = (pre) => pre.scrollHeight - pre.scrollTop - pre.clientHeight <= END_TOLERANCE_PX;

let isPaused = false; // Whether the reader has scrolled back from the end.
let anchor = null; // While the box is being read: its distance from the top of the window.

function scrollToEnd() {
  box()?.scrollTo({ top: box().scrollHeight });
}

// Left to itself, the server would choose the container afresh, and another task would appear when this one ends.
document.addEventListener("clew:poll", ({ detail }) => {
  for (const [name, value] of new URLSearchParams(section()?.dataset.pin)) detail.url.searchParams.set(name, value);
});

// The server sends only the last part of the output, so new text would also move the old text up.
document.addEventListener("clew:patch", ({ detail }) => {
  const [shown, fresh] = [box(), section(detail.fresh)];
  const isSame = shown && fresh && fresh.dataset.pin === section().dataset.pin;
  isPaused = isSame && !isAtEnd(shown);
  anchor = isSame && (isPaused || shown.matches(":hover, :focus")) ? shown.getBoundingClientRect().top : null;
  if (!isPaused) return;
  const replaced = fresh.querySelector(".content");
  replaced.replaceWith(shown.cloneNode(true));
  if (replaced.textContent !== shown.textContent) fresh.insertAdjacentHTML("beforeend", PAUSED_NOTE);
});

document.addEventListener("clew:patched", () => {
  if (!isPaused) scrollToEnd();
  // What is above the box may have changed height.
  if (anchor !== null && box()) scrollBy(0, box().getBoundingClientRect().top - anchor);
});

scrollToEnd();
// After Back or a reload, the browser restores the reader's own position.
const isNewVisit = performance.getEntriesByType("navigation")[0]?.type === "navigate";
if (isNewVisit && !location.hash && section()?.hasAttribute("data-reveal")) section().scrollIntoView({ block: "nearest" });
