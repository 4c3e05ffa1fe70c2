// The panel that describes the selection.

import { count, data, greatest, kernelOf, measured, sayBytes, sayTime, steps, titleOf } from "./data.js";
import { button, deviceTag, html } from "./dom.js";
import { linkTo, onSelect, select, selection } from "./selection.js";

// Rows without a value are left out.
function facts(...rows) {
  const items = rows.filter(([, value]) => value).map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]);
  return html("dl", {}, items);
}

function titledList(title, items) {
  return (
    items.length > 0 && [
      html("h3", {}, title),
      html(
        "ul",
        {},
        items.map((item) => html("li", {}, item)),
      ),
    ]
  );
}

function aside(...text) {
  return html("small", {}, text);
}

function describeNode(node) {
  const name = html(node === selection.node ? "mark" : "bdi", {}, node.name);
  return [name, aside(`${node.op} on ${node.device}: ${node.reason}`)];
}

function describeBuffer(buffer) {
  const what = buffer.workspace ? "workspace" : "result";
  return [
    `${sayBytes(buffer.bytes)} ${what}`,
    aside(`${buffer.device} arena, offset ${buffer.offset.toLocaleString("en")}`),
  ];
}

function describeBox(box) {
  const isStep = "queue" in box;
  const neighbour = (other) => [linkTo(other, other.name), aside(titleOf(other))];
  return [
    html("h2", {}, box.name),
    facts(
      ["Kind", titleOf(box)],
      ["From", box.from && deviceTag(box.from)],
      [box.from ? "To" : "Device", deviceTag(box.device)],
      ["Kernel", box.kernel ?? (box.kind === "unplanned" && kernelOf(box.nodes[0]))],
      ["Type", box.type],
      ["Starts", isStep && `${sayTime(box.start_ms)}, predicted`],
      ["Takes", isStep && `${sayTime(box.end_ms - box.start_ms)}, predicted`],
      ["Alone", "measured_ms" in box && `${sayTime(box.measured_ms)}, ${measured}`],
    ),
    titledList(box.nodes.length > 1 ? "Fused nodes" : "Node", box.nodes.map(describeNode)),
    titledList("Views, which need no kernel", box.views.map(describeNode)),
    titledList("Memory", data.buffers.filter((buffer) => buffer.writer === box.id).map(describeBuffer)),
    titledList("Reads", box.sources.map(neighbour)),
    titledList("Read by", box.readers.map(neighbour)),
  ];
}

function describeHiddenNode(node) {
  return [
    html("h2", {}, node.name),
    facts(["Operator", node.op], ["Device", deviceTag(node.device)], ["Reason", node.reason]),
    html("p", {}, "It is not drawn, because a run does no work for it."),
  ];
}

function commonReasons() {
  const drawn = data.nodes.filter((node) => node.boxes.length > 0);
  const groups = [...Map.groupBy(drawn, (node) => `${node.device} ${node.reason}`).values()];
  const entry = (nodes) => [deviceTag(nodes[0].device), ` · ${count(nodes.length, "node")}`, aside(nodes[0].reason)];
  const entries = groups
    .sort((one, other) => other.length - one.length)
    .slice(0, 5)
    .map(entry);
  return groups.length > 5 ? [...entries, aside("The list of nodes has the rest.")] : entries;
}

function overview() {
  const length = (step) => step.end_ms - step.start_ms;
  const longest = greatest(steps, length) || 1;
  const entry = (step) => [
    linkTo(step, step.name),
    aside(`${sayTime(length(step))} · ${titleOf(step)} · ${step.device}`),
    html("i", { class: "share", style: `width:${(100 * length(step)) / longest}%` }),
  ];
  const keys = (...names) => names.map((name) => html("kbd", {}, name));
  return [
    html("h2", {}, "Details"),
    html("p", {}, "Select a box or a bar to see its nodes, their reasons and its memory."),
    titledList("Reasons", commonReasons()),
    titledList(
      "Longest steps, predicted",
      steps
        .toSorted((a, b) => length(b) - length(a))
        .slice(0, 5)
        .map(entry),
    ),
    html("h3", {}, "Keys"),
    facts(
      [keys("←", "→"), "previous, next"],
      [keys("↑", "↓"), "along the edges"],
      [keys("+", "−", "0"), "zoom, or Ctrl and wheel"],
      [keys("/"), "find; Enter for the next"],
    ),
  ];
}

export function showDetails() {
  const panel = document.getElementById("details");
  const show = () => {
    const { box, node } = selection;
    const hadFocus = panel.contains(document.activeElement);
    const content = box ? describeBox(box) : node ? describeHiddenNode(node) : overview();
    const isOpen = panel.classList.toggle("open", Boolean(box || node));
    const body = html(
      "div",
      { tabindex: -1 },
      isOpen && button("Clear the selection", "×", () => select(null)),
      content,
    );
    panel.replaceChildren(body);
    if (hadFocus) body.focus({ preventScroll: true });
  };
  onSelect(show);
  show();
}
