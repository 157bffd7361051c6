// Posting changes in order, and the toast that reports and undoes them.

const { base } = document.body.dataset;
const lastWrites = new Map(); // by issue key: a promise for the last write that was queued
const settledAt = new Map(); // by issue key: when that write was answered
const pending = new Set();
const undoStack = [];
let toastTimer;

export function showToast({ ok, message }, undo) {
  const box = document.getElementById("toast-box");
  const button = document.getElementById("undo");
  if (ok && !box.hidden && box.matches(".failed") && pending.size) return; // a queued write must not hide a failure
  box.hidden = false;
  box.classList.toggle("failed", !ok);
  document.getElementById("toast").textContent = message;
  button.hidden = !undo;
  button.onclick = undo;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.hidden = true), ok && !undo ? 4000 : 10000);
}

export async function postBody(address, body) {
  const headers = { Accept: "application/json" };
  const response = await fetch(address, { method: "POST", headers, body }).catch(() => null);
  const statusMessages = { 401: "You are signed out.", 413: "That is too long to send." };
  const fallback = { message: statusMessages[response?.status] ?? "Autopilot is not answering." };
  return { ...((await response?.json().catch(() => null)) ?? fallback), ok: Boolean(response?.ok) };
}

export const postForm = (address, fields) => postBody(address, new URLSearchParams(fields));

/** Calls `send` after the earlier writes to any of `keys`. Writes to other issues run in parallel. */
export function queueWrite(keys, send) {
  const write = Promise.allSettled(keys.map((key) => lastWrites.get(key)))
    .then(send)
    .finally(() => {
      pending.delete(write);
      for (const key of keys) if (lastWrites.get(key) === write) settledAt.set(key, performance.now());
      document.dispatchEvent(new Event("written"));
    });
  pending.add(write);
  for (const key of keys) {
    lastWrites.set(key, write);
    settledAt.set(key, Infinity);
  }
  return write;
}

export const isWrittenAfter = (key, time) => settledAt.get(key) > time;

/** Shows the result of `write` with an Undo button. `restoreRows` reverts what the page did at once. */
export function reportWrite(keys, write, restoreRows = () => {}) {
  const discard = () => undoStack.includes(undo) && undoStack.splice(undoStack.indexOf(undo), 1);
  function undo() {
    if (!discard()) return;
    restoreRows();
    queueWrite(keys, async () => {
      const result = await write;
      if (result.undo) showToast(await postForm(`${base}/undo`, { undo: result.undo }));
    });
  }
  undoStack.push(undo);
  write.then((result) => {
    if (!result.undo && discard()) restoreRows({ moveFocus: false });
    showToast(result, undoStack.includes(undo) ? undo : null);
  });
}

export const undoLastWrite = () => undoStack.at(-1)?.();

// Leaving the page would drop the writes that have not been sent yet.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]:not([target], [download])");
  const isPlainClick = !(event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey);
  if (!link || !pending.size || !isPlainClick || (event.detail && link.closest(".mail"))) return;
  event.preventDefault();
  Promise.allSettled(pending).then(() => location.assign(link.href));
});
addEventListener("beforeunload", (event) => pending.size && event.preventDefault());
