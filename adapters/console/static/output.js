// Keeps a [data-follow] box scrolled to its end as output arrives, unless the reader has scrolled up.

const boxes = () => [...document.querySelectorAll("[data-follow]")];
let scrolledUp = [];

function follow() {
  for (const box of boxes()) if (!scrolledUp.includes(box)) box.scrollTop = box.scrollHeight;
}

document.addEventListener("clew:patch", () => {
  scrolledUp = boxes().filter((box) => box.scrollHeight - box.scrollTop - box.clientHeight > 8);
});
document.addEventListener("clew:patched", follow);
follow();
