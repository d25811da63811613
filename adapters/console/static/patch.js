// Makes one tree like another while changing as little as it can, so that focus, scrolling and typing survive.

export function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of [...shown.attributes]) {
    // Whether a menu is open is the visitor's business.
    if (!fresh.hasAttribute(name) && name !== "open") shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const byId = new Map([...shown.children].filter((child) => child.id).map((child) => [child.id, child]));
  let next = shown.firstChild;
  const removeUpTo = (kept) => {
    while (next !== kept) {
      const gone = next;
      next = next.nextSibling;
      gone.remove();
    }
  };
  for (const child of [...fresh.childNodes]) {
    const match = child.id ? byId.get(child.id) : next?.id ? null : next;
    if (match?.parentNode === shown && match.nodeName === child.nodeName) {
      removeUpTo(match);
      patch(match, child);
      next = match.nextSibling;
    } else {
      shown.insertBefore(child, next);
    }
  }
  removeUpTo(null);
}
