// The inbox's pane. It shows the current row's issue, and the next ones are fetched in advance.

import { restoreDrafts } from "./drafts.js";
import { applyRendering } from "./morph.js";
import { getCurrentRow, listSiblingRows } from "./triage.js";

const PREFETCH_COUNT = 2;
const renderings = new Map(); // by issue key: its HTML, and the generation that it was fetched in
let generation = 0;
let isFetching = false;

const parsePane = (text) => new DOMParser().parseFromString(text, "text/html").getElementById("issue");

/** It has a reply field, so that text typed after `r` is never read as commands. */
function buildPlaceholder(row) {
  const pane = document.getElementById("pane-placeholder").content.firstElementChild.cloneNode(true);
  pane.dataset.issue = row.dataset.issue;
  pane.querySelector("h2").textContent = row.dataset.title;
  pane.querySelector("form").setAttribute("action", `${row.querySelector(".title").pathname}/reply`);
  pane.querySelector("textarea").dataset.draft = `reply:${row.dataset.issue}`;
  return pane;
}

function showCurrentIssue() {
  const [container, row] = [document.getElementById("pane"), getCurrentRow()];
  if (!container || container.firstElementChild?.dataset.issue === row?.dataset.issue) return;
  if (!row) return container.replaceChildren();
  const rendering = renderings.get(row.dataset.issue);
  container.replaceChildren(rendering ? parsePane(rendering.text) : buildPlaceholder(row));
  container.scrollTop = 0;
  restoreDrafts();
  fetchPanes();
}

function findRowToFetch() {
  const current = document.getElementById("pane") && getCurrentRow();
  if (!current) return null;
  if (renderings.get(current.dataset.issue)?.generation !== generation) return current;
  const rows = listSiblingRows(current);
  const following = rows.slice(rows.indexOf(current) + 1).slice(0, PREFETCH_COUNT);
  return following.find((row) => !renderings.has(row.dataset.issue));
}

async function fetchPanes() {
  if (isFetching) return;
  isFetching = true;
  try {
    for (let row; (row = findRowToFetch()); ) {
      const [key, fetchedIn] = [row.dataset.issue, generation];
      const response = await fetch(`${row.querySelector(".title").pathname}/pane`).catch(() => null);
      if (!response?.ok) return;
      const text = await response.text();
      renderings.set(key, { text, generation: fetchedIn });
      const displayed = document.querySelector("#pane > #issue");
      if (displayed?.dataset.issue === key) applyRendering(displayed, parsePane(text));
    }
  } finally {
    isFetching = false;
  }
}

document.addEventListener("current-row", showCurrentIssue);
document.addEventListener("refreshing", () => {
  generation++;
  fetchPanes();
});
