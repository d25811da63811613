// Keeps forms right through Escape and Back, and tells patch.js which forms the user is working in.

const FIELDS = "input:not([type=hidden]), select, textarea";

export function isInUse(form) {
  const focused = document.activeElement;
  return Boolean(form.closest("details[open]")) || (form.contains(focused) && focused.matches(FIELDS)) || isEdited(form);
}

function isEdited(form) {
  return [...form.querySelectorAll(FIELDS)].some((field) => {
    if (field.options) return field.selectedIndex > -1 && field.selectedOptions[0] !== defaultOption(field);
    return field.value !== field.defaultValue || field.checked !== field.defaultChecked;
  });
}

const defaultOption = (select) => [...select.options].find((option) => option.defaultSelected) ?? select.options[0];

// A browser restores what was last typed into a form. In a filter, that describes the next page and not this one.
function resetFilters() {
  for (const form of document.querySelectorAll("form[method=get]")) form.reset();
}

addEventListener("popstate", resetFilters);
addEventListener("pageshow", (event) => {
  if (!event.persisted && performance.getEntriesByType("navigation")[0]?.type !== "back_forward") return;
  // Browsers restore the fields just after this event.
  setTimeout(() => {
    resetFilters();
    // The user has come back from a refusal, to correct what they sent.
    for (const form of document.querySelectorAll("details form")) if (isEdited(form)) form.closest("details").open = true;
  });
});

addEventListener("keydown", (event) => {
  const menu = event.target.closest("details[open]") ?? document.querySelector("details[open][name=action]");
  if (event.key !== "Escape" || !menu) return;
  menu.open = false;
  menu.querySelector("form")?.reset();
  menu.querySelector("summary").focus();
});
