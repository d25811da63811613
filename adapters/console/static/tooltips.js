// Shows a chart's values at one time: under the mouse, at a tap, or where the arrow keys have moved to.
//
// The server formats every value, and puts them in the chart's data-values attribute (see `tooltips` in charts.py).
// The tooltip and its marker live outside the body, so that a live update of the page leaves them in place.

const MAX_ROWS = 12;
const GAP_PX = 14;
const SNAP_PX = { mouse: 5, touch: 16 };

const marker = element("div", "tooltip-marker");
const tooltip = element("div", "tooltip");
tooltip.id = "tooltip";
tooltip.role = "tooltip";
tooltip.ariaLive = "polite";

// The chart that is being read, and where, in percent of its width. Null while no tooltip is shown.
let shown = null;
let parsed = { text: "", values: null };

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function valuesOf(chart) {
  const text = chart.dataset.values;
  if (text !== parsed.text) parsed = { text, values: JSON.parse(text) };
  return parsed.values;
}

function plotBox(chart) {
  const { top, bottom } = chart.querySelector(".plot").getBoundingClientRect();
  const { right } = chart.getBoundingClientRect();
  const width = chart.querySelector(".plot").clientWidth;
  // In some browsers the plot's own box includes the labels of the vertical axis, which overflow it.
  return { left: right - width, width, top, height: bottom - top };
}

const middle = (column) => (column.left + column.right) / 2;

function columnAt(columns, x) {
  return columns.findLast((column) => column.left <= x) ?? columns[0];
}

function hide() {
  shown = null;
  marker.remove();
  tooltip.remove();
}

function draw() {
  if (!shown) return;
  const { series, columns } = shown.chart.isConnected && shown.chart.dataset.values ? valuesOf(shown.chart) : {};
  if (!columns?.length) return hide();
  const column = columnAt(columns, shown.x);
  const rows = column.values.map(([index, amount]) => {
    const [label, colour] = series[index];
    return element("li", "", element("i", colour), element("span", "name", label), element("b", "", amount));
  });
  if (rows.length > MAX_ROWS) {
    // The last rows, such as what is free, matter most, so the ones before them are left out.
    const surplus = rows.length - MAX_ROWS + 1;
    rows.splice(-surplus - 3, surplus, element("li", "", element("i", ""), `and ${surplus} more`));
  }
  tooltip.replaceChildren(element("p", "", column.title), element("ul", "legend", ...rows));
  if (!tooltip.isConnected) document.documentElement.append(marker, tooltip);

  const box = plotBox(shown.chart);
  const pixels = (x) => box.left + (box.width * x) / 100;
  place(marker, pixels(column.left), box.top);
  marker.style.width = `${pixels(column.right) - pixels(column.left)}px`;
  marker.style.height = `${box.height}px`;
  // The tooltip goes beside the point, on the side that has more space. It would hide a narrow plot, so there it goes below.
  const width = tooltip.offsetWidth;
  if (box.width > 2 * (width + GAP_PX)) {
    place(tooltip, pixels(shown.x) + (shown.x < 50 ? GAP_PX : -GAP_PX - width), box.top + 4);
  } else {
    const rightmost = document.documentElement.clientWidth - width - 4;
    place(tooltip, Math.max(Math.min(pixels(shown.x) - width / 2, rightmost), 4), shown.chart.getBoundingClientRect().bottom);
  }
}

function place(box, left, top) {
  box.style.left = `${left + scrollX}px`;
  box.style.top = `${top + scrollY}px`;
}

function point(event) {
  const chart = event.target.closest?.(".plot")?.closest("[data-values]");
  if (!chart) return hide();
  const box = plotBox(chart);
  let x = (100 * (event.clientX - box.left)) / box.width;
  // A bar may be a pixel wide. Next to one, the reader means the bar and not the empty time around it.
  const { columns } = valuesOf(chart);
  const reach = (100 * (SNAP_PX[event.pointerType] ?? SNAP_PX.mouse)) / box.width;
  const distance = (column) => Math.max(column.left - x, x - column.right, 0);
  const [nearest] = columns.filter((each) => !each.empty && distance(each) <= reach).sort((a, b) => distance(a) - distance(b));
  if (nearest && distance(nearest) > 0) x = middle(nearest);
  shown = { chart, x };
  draw();
}

function step(event) {
  if (event.key === "Escape") return hide();
  const chart = event.target.closest?.(".plot")?.closest("[data-values]");
  if (!chart || event.altKey || event.ctrlKey || event.metaKey) return;
  const { columns } = valuesOf(chart);
  const last = columns.length - 1;
  const at = shown?.chart === chart ? columns.indexOf(columnAt(columns, shown.x)) : null;
  const next = { ArrowRight: (at ?? -1) + 1, ArrowLeft: (at ?? last + 1) - 1, Home: 0, End: last }[event.key];
  if (next === undefined || last < 0) return;
  event.preventDefault();
  shown = { chart, x: middle(columns[Math.min(Math.max(next, 0), last)]) };
  draw();
}

addEventListener("pointerdown", point);
addEventListener("pointermove", point);
addEventListener("pointercancel", hide); // The touch has become a scroll.
addEventListener("keydown", step);
addEventListener("keyup", (event) => event.key === "Tab" && hide());
addEventListener("resize", draw);
document.documentElement.addEventListener("mouseleave", hide);
new MutationObserver(draw).observe(document.body, { subtree: true, childList: true, attributeFilter: ["data-values"] });
