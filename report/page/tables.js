// Every copy and every node, as text.

import { data, kernelOf, sayBytes, sayTime, steps } from "./data.js";
import { deviceTag, table } from "./dom.js";
import { linkTo, nodeMatches } from "./selection.js";

export function listCopies() {
  const holder = document.getElementById("copies");
  const copies = steps.filter((step) => step.kind === "copy");
  holder.parentElement.hidden = copies.length === 0;
  holder.firstElementChild.textContent = `Copies in each run (${copies.length})`;
  const row = (copy) => [
    linkTo(copy, copy.name),
    deviceTag(copy.from),
    deviceTag(copy.device),
    sayBytes(copy.bytes),
    sayTime(copy.end_ms - copy.start_ms),
  ];
  holder.append(table(["Value", "From", "To", "#Size", "#Time, predicted"], copies.map(row)));
}

// Returns the function that narrows the list to a query.
export function listNodes() {
  const holder = document.getElementById("nodes");
  const row = (node) => [
    linkTo(node.boxes[0] ?? null, node.name, node),
    node.op,
    deviceTag(node.device, node.device),
    node.reason,
    kernelOf(node),
  ];
  holder.append(table(["Node", "Operator", "Device", "Reason", "Kernel"], data.nodes.map(row)));
  const rows = holder.querySelectorAll("tbody tr");
  const narrow = (query) => {
    for (const [index, node] of data.nodes.entries()) rows[index].hidden = !nodeMatches(node, query);
    const shown = holder.querySelectorAll("tbody tr:not([hidden])").length;
    holder.firstElementChild.textContent = `Nodes (${query ? `${shown} of ` : ""}${rows.length})`;
  };
  narrow("");
  return narrow;
}
