// One box is selected, and one query is searched for, in all views at once.

import { data } from "./data.js";
import { html } from "./dom.js";

const listeners = [];
export const selection = { box: null, node: null };

// `origin` is the view in which the user chose, which need not move.
export function select(box, { node = null, origin = null } = {}) {
  Object.assign(selection, { box, node });
  const near = new Set(box ? [...box.sources, ...box.readers] : []);
  for (const element of document.querySelectorAll("[data-box]")) {
    const own = data.boxes[element.dataset.box];
    element.classList.toggle("selected", own === box);
    element.classList.toggle("near", near.has(own));
  }
  for (const listener of listeners) listener(box, origin);
}

export function onSelect(listener) {
  listeners.push(listener);
}

export function linkTo(box, text, node = null) {
  return html("button", { type: "button", class: "link", onclick: () => select(box, { node }) }, text);
}

// Scrolls the page to it. On a narrow window the details cover the page's foot.
function uncover(element) {
  const { top, bottom } = element.getBoundingClientRect();
  const panel = document.getElementById("details");
  const floor = getComputedStyle(panel).position === "fixed" ? panel.getBoundingClientRect().top : window.innerHeight;
  window.scrollBy(0, Math.min(top - 16, Math.max(0, bottom + 16 - floor)));
}

// Clicks select, and so do the arrow keys: left and right through `boxes`, up and down along the edges.
export function makeSelectable(view, boxes) {
  view.addEventListener("click", (event) => {
    const element = event.target.closest("[data-box]");
    select(data.boxes[element?.dataset.box] ?? null, { origin: view });
    if (element) uncover(element);
  });
  view.addEventListener("keydown", (event) => {
    const { box } = selection;
    const at = boxes.indexOf(box);
    const moves = {
      ArrowLeft: boxes[at - 1],
      ArrowRight: boxes[at + 1],
      ArrowUp: box?.sources[0],
      ArrowDown: box ? box.readers[0] : boxes[0],
      Home: boxes[0],
      End: boxes.at(-1),
    };
    if (!(event.key in moves) || event.altKey) return;
    event.preventDefault();
    select(moves[event.key] ?? box);
    const element = view.querySelector("[data-box].selected");
    if (element) uncover(element);
  });
}

function mentions(texts, query) {
  return texts.some((text) => text?.toLowerCase().includes(query));
}

export function nodeMatches(node, query) {
  return mentions([node.name, node.module, node.op, node.device, node.reason, node.kernel], query);
}

// Dims all but the matches. Enter goes to the next, and with Shift to the one before.
export function startSearch(onQuery) {
  const field = document.getElementById("search");
  const tally = document.getElementById("matches");
  let found = [];
  let at = -1;
  field.addEventListener("input", () => {
    const query = field.value.trim().toLowerCase();
    const nodes = data.nodes.filter((node) => nodeMatches(node, query));
    const others = data.boxes.filter((box) => !box.nodes.length && mentions([box.name, box.kind], query));
    const drawn = [...nodes.filter((node) => node.boxes.length).map((node) => [node.boxes[0], node])];
    drawn.push(...others.map((box) => [box, null]));
    const hidden = nodes.filter((node) => !node.boxes.length).map((node) => [null, node]);
    found = query ? [...drawn, ...hidden] : [];
    at = -1;
    const lit = new Set([...nodes.flatMap((node) => node.boxes), ...others].map((box) => box.id));
    for (const element of document.querySelectorAll("[data-box]")) {
      element.classList.toggle("dim", query !== "" && !lit.has(Number(element.dataset.box)));
    }
    tally.value = query ? `${found.length} found` : "";
    onQuery(query);
  });
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || found.length === 0) return;
    at = event.shiftKey ? (at > 0 ? at : found.length) - 1 : (at + 1) % found.length;
    select(found[at][0], { node: found[at][1] });
    tally.value = `${at + 1} of ${found.length}`;
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") select(null);
    if (event.key !== "/" || event.target === field) return;
    event.preventDefault();
    field.select();
    field.focus();
  });
}
