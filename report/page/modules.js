// Which modules are unfolded, and the graph that is left when each of the others is one box.

import { data } from "./data.js";

// A graph with more boxes than this starts with its modules folded to about half as many.
const mostBoxes = 160;
const unfolded = new Set();

export const isBoundary = (box) => box.kind === "input" || box.kind === "output";

// The box's module and those around it, outermost first. A copy or a reorder is where the next kernel is. Inputs or
// outputs whose names start alike, as those of a cache do, count as a module.
function findModules() {
  let paths = [];
  for (const box of data.boxes.toReversed()) {
    const module = box.nodes.at(-1)?.module;
    if (module !== undefined) {
      const parts = module ? module.split(".", 32) : [];
      paths = parts.map((_, depth) => parts.slice(0, depth + 1).join("."));
    }
    box.modules = isBoundary(box) ? [`${box.name.split(/[.\d]/)[0]}*`] : paths;
  }
}

// Each item is a box, or a folded module with its `members`. Only boxes in a row are joined, so no cycle can form.
export function visibleItems() {
  const items = [];
  const itemOf = [];
  for (const box of data.boxes) {
    const module = box.modules.find((path) => !unfolded.has(path));
    if (module === undefined || items.at(-1)?.module !== module) {
      items.push({ id: items.length, module, members: [], sources: [], readers: [] });
    }
    const item = items.at(-1);
    item.members.push(box);
    itemOf[box.id] = item;
    for (const source of new Set(box.sources.map(({ id }) => itemOf[id]))) {
      if (source === item || source.readers.at(-1) === item) continue;
      source.readers.push(item);
      item.sources.push(source);
    }
  }
  for (const item of items) item.box = item.members.length === 1 ? item.members[0] : null;
  return { items, itemOf };
}

// Also those within it that hold all of its boxes, so that something new is shown.
export function unfold({ members }) {
  const [first] = members;
  for (const [depth, path] of first.modules.entries()) {
    if (members.every((box) => box.modules[depth] === path)) unfolded.add(path);
  }
}

export function unfoldAround(box) {
  for (const path of box.modules) unfolded.add(path);
}

export function unfoldAll() {
  for (const box of data.boxes) unfoldAround(box);
}

// Folds the smallest module around the box that holds other boxes too.
export function foldAround(box) {
  const isShared = (path) => data.boxes.some((other) => other !== box && other.modules.includes(path));
  unfolded.delete(box.modules.findLast((path) => unfolded.has(path) && isShared(path)));
}

// Unfolds the outermost modules, and then one level after another for as long as the graph stays small.
export function foldToOverview() {
  unfolded.clear();
  for (let level = 0; ; level++) {
    const kept = [...unfolded];
    const folded = visibleItems().items.filter((item) => !item.box && !isBoundary(item.members[0]));
    if (folded.length === 0) return;
    for (const item of folded) unfold(item);
    if (level === 0 || visibleItems().items.length <= mostBoxes / 2) continue;
    unfolded.clear();
    for (const path of kept) unfolded.add(path);
    return;
  }
}

// Returns whether there is anything to fold.
export function startFolding() {
  findModules();
  const canFold = visibleItems().items.length < data.boxes.length;
  if (data.boxes.length > mostBoxes) foldToOverview();
  else unfoldAll();
  return canFold;
}
