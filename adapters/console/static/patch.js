// Makes the page on screen match a freshly fetched one, changing as little as it can, so that focus, scrolling and
// typing survive. With `keepFormsInUse`, a form that the user has opened, focused or edited is not changed at all.

import { isInUse } from "./forms.js";

export function patch(shown, fresh, options = {}) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (options.keepFormsInUse && shown.matches("form") && isInUse(shown)) return;
  patchAttributes(shown, fresh);
  patchChildren(shown, fresh, options);
}

function patchAttributes(shown, fresh) {
  for (const { name } of [...shown.attributes]) {
    // Only the user opens and closes a <details>.
    if (!fresh.hasAttribute(name) && name !== "open") shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
}

// A child with a key is matched by its key, and any other by its place.
function patchChildren(shown, fresh, options) {
  const byKey = new Map([...shown.children].map((child) => [keyOf(child), child]));
  let next = shown.firstChild;
  const advance = () => {
    const passed = next;
    byKey.delete(keyOf(passed));
    next = next.nextSibling;
    return passed;
  };
  const removeUpTo = (kept) => {
    while (next !== kept) {
      const obsolete = advance();
      if (!(options.keepFormsInUse && holdsOpenForm(obsolete))) obsolete.remove();
    }
  };
  for (const child of [...fresh.childNodes]) {
    const key = keyOf(child);
    const match = key ? byKey.get(key) : next && !keyOf(next) ? next : null;
    if (match?.nodeName === child.nodeName) {
      removeUpTo(match);
      patch(advance(), child, options);
    } else {
      shown.insertBefore(child, next);
    }
  }
  removeUpTo(null);
}

// Forms, fields and options have keys, so that what the user has typed or chosen never passes to a neighbour.
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return null;
  if (node.hasAttribute("id")) return `#${node.getAttribute("id")}`;
  if (node.matches("form")) return `form ${node.className}`;
  if (node.matches("option")) return `option ${node.value}`;
  return node.matches("input, select, textarea") ? `field ${node.name}` : null;
}

function holdsOpenForm(node) {
  return node.nodeType === Node.ELEMENT_NODE && node.querySelector("details[open] form") !== null;
}
