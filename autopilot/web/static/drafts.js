// Unsent text. It is stored by the name in `data-draft` and not by URL, which a renewed link changes.

import { queryAll } from "./morph.js";

const restored = new WeakSet();
const getStorageKey = (field) => `draft:${field.dataset.draft}`;

function saveDraft(field) {
  if (field.value === field.defaultValue) localStorage.removeItem(getStorageKey(field));
  else localStorage.setItem(getStorageKey(field), field.value);
}

export function restoreDrafts() {
  for (const field of queryAll("[data-draft]").filter((field) => !restored.has(field))) {
    restored.add(field);
    const text = localStorage.getItem(getStorageKey(field));
    if (text !== null) field.value = text;
  }
}

export function discardDrafts(form) {
  form.reset();
  queryAll("[data-draft]", form).forEach(saveDraft);
}

/** Resets `form` after the server has accepted `sent`, and keeps what was typed in the meantime. */
export function removeSentText(form, sent) {
  const fields = queryAll("[data-draft]", form).map((field) => [field, field.value]);
  form.reset();
  for (const [field, text] of fields) {
    const sentText = sent.get(field.name).replaceAll("\r\n", "\n");
    field.value = text.startsWith(sentText) ? text.slice(sentText.length).trimStart() || field.defaultValue : text;
    saveDraft(field);
    // The inbox may have rendered this form again.
    for (const copy of queryAll("[data-draft]")) {
      if (copy.dataset.draft === field.dataset.draft && copy.value === text) copy.value = field.value;
    }
  }
}

document.addEventListener("input", ({ target }) => target.matches("[data-draft]") && saveDraft(target));
document.addEventListener("rendered", restoreDrafts);
