// The current row, the selection, and edits of issues.
//
// An edit changes the page at once and is sent afterwards. So the next key acts on the next row,
// however slow the connection is.

import { queryAll } from "./morph.js";
import { postForm, queueWrite, reportWrite } from "./writes.js";

const { base } = document.body.dataset;
const ROW = "[data-list] > [data-issue], .decision";
const selectedKeys = new Set();
let currentRow = null;

const isInbox = () => Boolean(document.getElementById("inbox"));
export const getCurrentRow = () => (currentRow?.isConnected ? currentRow : null);
export const findRow = (element) => element.closest?.(ROW) ?? null;
export const listSiblingRows = (row) => [...row.parentNode.children].filter((other) => other.matches(ROW));

function renderState() {
  const rows = queryAll(ROW);
  if (isInbox()) currentRow = getCurrentRow() ?? rows.find((row) => row.id === currentRow?.id) ?? rows[0] ?? null;
  const presentKeys = new Set(rows.map((row) => row.dataset.issue));
  for (const key of selectedKeys.difference(presentKeys)) selectedKeys.delete(key);
  for (const row of rows) {
    const isSelected = selectedKeys.has(row.dataset.issue);
    row.toggleAttribute("data-current", row === currentRow);
    if (row.toggleAttribute("data-selected", isSelected) !== (row.querySelector(".check")?.ariaChecked === "true")) {
      row.querySelector(".check").ariaChecked = isSelected;
    }
  }
  document.getElementById("selection").hidden = !selectedKeys.size;
  document.getElementById("selection-count").textContent = `${selectedKeys.size} selected`;
  document.dispatchEvent(new Event("current-row"));
}

export function focusRow(row) {
  currentRow = row;
  renderState();
  (row?.querySelector("[data-stop]") ?? document.getElementById("main")).focus({ preventScroll: true });
  row?.scrollIntoView({ block: "nearest" });
}

export function selectRows(rows, isSelected) {
  for (const key of rows.map((row) => row.dataset.issue).filter(Boolean)) {
    isSelected ? selectedKeys.add(key) : selectedKeys.delete(key);
  }
  renderState();
}

/** With `asRange`, selects every row from the current one to `row`. */
export function toggleSelection(row, asRange = false) {
  const rows = listSiblingRows(row);
  const [start, end] = [rows.indexOf(currentRow), rows.indexOf(row)].sort((a, b) => a - b);
  if (asRange && start >= 0) selectRows(rows.slice(start, end + 1), true);
  else selectRows([row], !selectedKeys.has(row.dataset.issue));
  focusRow(row);
}

export function clearSelection() {
  const hadSelection = selectedKeys.size > 0;
  selectedKeys.clear();
  renderState();
  return hadSelection;
}

/** The elements that a command acts on. A control in a row that is not selected acts on that row. */
export function listTargets(control = null) {
  const row = control && findRow(control);
  if (row && !row.matches("[data-selected]")) return [row];
  if (selectedKeys.size) return queryAll("[data-selected]");
  return [getCurrentRow() ?? document.getElementById("issue")].filter(Boolean);
}

function isLeavingList(row, { status, until }) {
  if (!row.isConnected || !row.matches(ROW)) return false;
  const listStatus = row.closest("[data-status]")?.dataset.status;
  if (listStatus === "snoozed") return until === "now" || Boolean(status && status !== row.dataset.state);
  if (until) return until !== "now" && Boolean(listStatus || isInbox());
  if (isInbox()) return Boolean(status) && status !== "review" && status !== "triage";
  return Boolean(status && listStatus) && status !== listStatus;
}

/** Removes `rows`, moves the focus to the next row of the same list, and returns the inverse. */
function removeRows(rows) {
  const siblings = rows.includes(currentRow) ? listSiblingRows(currentRow) : null;
  const index = siblings?.indexOf(currentRow);
  const isCandidate = (row) => !rows.includes(row) && !row.matches(".departed");
  const successor = siblings && (siblings.slice(index).find(isCandidate) ?? siblings.findLast(isCandidate));
  const positions = rows.map((row) => {
    const position = { row, list: row.parentNode, next: row.nextElementSibling };
    row.remove();
    return position;
  });
  siblings ? focusRow(successor ?? null) : renderState();
  return ({ moveFocus = true } = {}) => {
    for (const { row, list, next } of positions.toReversed()) {
      queryAll(ROW).filter((copy) => copy.id === row.id).forEach((copy) => copy.remove());
      list.insertBefore(row, next?.parentNode === list ? next : list.firstChild);
    }
    moveFocus && rows[0]?.isConnected ? focusRow(rows[0]) : renderState();
  };
}

/** `fields` has one of `status`, `priority`, `workstream` and `until`. */
export function editIssues(targets, fields) {
  const keys = [...new Set(targets.map((target) => target.dataset.issue).filter(Boolean))];
  if (!keys.length) return;
  if (fields.status || fields.until) for (const key of keys) selectedKeys.delete(key);
  const restoreRows = removeRows(targets.filter((target) => isLeavingList(target, fields)));
  const write = queueWrite(keys, () => postForm(`${base}/edit`, { key: keys.join("\n"), ...fields }));
  reportWrite(keys, write, restoreRows);
}

document.addEventListener("focusin", ({ target }) => {
  const row = findRow(target);
  const keepsRow = !row && (isInbox() || target.closest("dialog, #floating"));
  if (keepsRow || row === currentRow || target.matches(".check")) return;
  currentRow = row;
  renderState();
});
document.addEventListener("rendered", renderState);
