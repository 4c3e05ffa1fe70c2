// The graph: a box for each kernel and copy.

import { count, data, sayBytes, titleOf } from "./data.js";
import { boxClass, deviceTag, html, svg } from "./dom.js";
import { boxSize, layOut } from "./layout.js";
import { drawMinimap } from "./minimap.js";
import { makeSelectable, onSelect } from "./selection.js";
import { makeZoomable, reveal } from "./zoom.js";

// Below the first scale a box shows only its title, and below the second that is hard to read.
const scales = { detailed: 0.75, legible: 0.42 };

function drawBox(box, { x, y }) {
  const style = `left:${x - boxSize.width / 2}px;top:${y}px;width:${boxSize.width}px;height:${boxSize.height}px`;
  const [what, where] =
    box.kind === "copy"
      ? [sayBytes(box.bytes), `${box.streamed ? "stream " : ""}→ ${box.device}`]
      : [titleOf(box), box.device];
  const title = box.nodes.map((node) => `${node.name} (${node.op}): ${node.reason}`).join("\n") || box.name;
  return html(
    "div",
    { class: `box ${boxClass(box)}`, "data-box": box.id, style, title },
    html("b", {}, what),
    html("small", {}, where),
    html("span", {}, html("bdi", {}, box.name)),
  );
}

function drawEdges({ width, height, edges }) {
  const head = svg("path", { d: "M0 0L6 3L0 6z" });
  const size = { markerWidth: 6, markerHeight: 6, refX: 6, refY: 3, markerUnits: "userSpaceOnUse" };
  const marker = svg("marker", { id: "arrow", orient: 90, ...size }, head);
  const paths = edges.map((edge) => svg("path", { class: "edge", d: edge.path }));
  const picture = svg("svg", { width, height, "aria-hidden": true }, marker, paths);
  onSelect((box) => {
    for (const [index, { from, to }] of edges.entries()) {
      if (paths[index].classList.toggle("selected", from === box || to === box)) picture.append(paths[index]);
    }
  });
  return picture;
}

function graphLegend() {
  const hidden = data.nodes.filter((node) => node.boxes.length === 0).length;
  return [
    ...data.devices.map((device) => deviceTag(device.name)),
    html("span", {}, html("i", { class: "swatch copy" }), "copy"),
    html("span", {}, "+N: fused nodes"),
    html("span", {}, hidden ? `${count(hidden, "node")} folded or unused` : ""),
  ];
}

export function drawGraph() {
  const section = document.getElementById("graph");
  const view = section.querySelector(".view");
  section.querySelector(".caption").append(...graphLegend());
  if (data.boxes.length === 0) return;

  const layout = layOut(data.boxes, { width: view.clientWidth, height: view.clientHeight - 16 }, scales);
  const elements = data.boxes.map((box) => drawBox(box, layout.places[box.id]));
  const canvas = html("div", { class: "canvas" }, drawEdges(layout), elements);
  const frame = html("div", { class: "frame" }, canvas);
  view.append(frame);
  if (layout.runsOn) view.after(drawMinimap(layout, view, frame));
  else view.style.height = `${Math.min(view.offsetHeight, layout.height + 2)}px`;

  const fitting = () => Math.min(1, (view.offsetWidth - 2) / layout.width, (view.offsetHeight - 2) / layout.height);
  let scale = 1;
  const setScale = (wanted) => {
    scale = Math.min(2, Math.max(fitting(), wanted));
    frame.style.cssText = `width:${layout.width * scale}px;height:${layout.height * scale}px`;
    canvas.style.cssText = `transform:scale(${scale});--scale:${scale}`;
    canvas.classList.toggle("far", scale < scales.detailed);
  };
  const controls = { content: () => frame, resize: (factor) => setScale(scale * factor), fit: () => setScale(0) };
  section.querySelector(".heading").append(makeZoomable(view, controls));
  makeSelectable(view, data.boxes);
  setScale(layout.runsOn ? scales.detailed : 0);
  reveal(view, elements[0]);
  onSelect((box, origin) => {
    if (!box || origin === view) return;
    if (scale < 0.9 * scales.legible) setScale(scales.detailed);
    reveal(view, elements[box.id]);
  });
}
