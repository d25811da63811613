// The entry point. The server renders every page; the scripts fetch it again and patch it in place.
//
//   live.js          fetches the page, each second while it is live, and shows whether it is up to date
//   patch.js         applies a fetched page to the one on screen
//   time_control.js  moves in time, by the slider, the chart and the links
//   forms.js         keeps forms right through Escape and Back

import "./output.js";
import "./forms.js";
import { refresh, scheduleRefresh } from "./live.js";
import { listenToTimeControl } from "./time_control.js";

const zoneCookie = `clew-zone=${encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone)}`;
const serverKnewZone = document.cookie.split("; ").includes(zoneCookie);
document.cookie = `${zoneCookie}; path=/; max-age=31536000; samesite=lax`;

// The sign-in page and some error pages have no time control, and are never refreshed.
if (document.getElementById("time")) {
  listenToTimeControl();
  if (serverKnewZone) scheduleRefresh();
  else refresh();
}
