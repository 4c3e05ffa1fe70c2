// The graph: a box for each kernel and copy, or for a module that is folded.

import { count, data, sayBytes, titleOf } from "./data.js";
import { boxClass, button, deviceClass, deviceTag, html, svg } from "./dom.js";
import { boxSize, layOut } from "./layout.js";
import { drawMinimap } from "./minimap.js";
import {
  foldAround,
  foldToOverview,
  isBoundary,
  startFolding,
  unfold,
  unfoldAll,
  unfoldAround,
  visibleItems,
} from "./modules.js";
import { makeSelectable, onSelect, select, selection } from "./selection.js";
import { makeZoomable, reveal } from "./zoom.js";

// Below the first scale a box shows only its title, and below the second that is hard to read.
const scales = { detailed: 0.75, legible: 0.42 };

function boxStyle({ x, y }) {
  return `left:${x - boxSize.width / 2}px;top:${y}px;width:${boxSize.width}px;height:${boxSize.height}px`;
}

function drawModule({ id, module, members }, place) {
  const kernels = members.filter((box) => box.nodes.length > 0);
  const devices = [...new Set((kernels.length > 0 ? kernels : members).map((box) => box.device))];
  const kind = `box module ${devices.length === 1 ? deviceClass(devices[0]) : "mixed"}`;
  const parts = module.split(".");
  return html(
    "div",
    { class: kind, "data-module": id, style: boxStyle(place), title: `${module}: click to unfold` },
    html("b", {}, parts.slice(/^\d+$/.test(parts.at(-1)) ? -2 : -1).join(".")),
    html("small", {}, devices.length === 1 ? devices[0] : "split"),
    html("span", {}, html("bdi", {}, count(members.length, isBoundary(members[0]) ? members[0].kind : "step"))),
  );
}

function drawBox(box, place) {
  const style = boxStyle(place);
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
  const mark = (item) => {
    for (const [index, { from, to }] of edges.entries()) {
      if (paths[index].classList.toggle("selected", from === item || to === item)) picture.append(paths[index]);
    }
  };
  return { picture, mark };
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

  const canFold = startFolding();
  const room = { width: view.clientWidth, height: view.clientHeight - 16 };
  const canvas = html("div", { class: "canvas" });
  const frame = html("div", { class: "frame" }, canvas);
  view.append(frame);
  let shown = null;
  let scale = 1;

  const setScale = (wanted) => {
    const { width, height } = shown.layout;
    const fitting = Math.min(1, (view.offsetWidth - 2) / width, (view.offsetHeight - 2) / height);
    scale = Math.min(2, Math.max(fitting, wanted));
    frame.style.cssText = `width:${width * scale}px;height:${height * scale}px`;
    canvas.style.cssText = `transform:scale(${scale});--scale:${scale}`;
    canvas.classList.toggle("far", scale < scales.detailed);
  };
  const elementOf = (box) => shown.elements[shown.itemOf[box.id].id];
  const draw = (focus) => {
    const { items, itemOf } = visibleItems();
    const layout = layOut(items, room, scales);
    const edges = drawEdges(layout);
    const elements = items.map((item) => (item.box ? drawBox : drawModule)(item.box ?? item, layout.places[item.id]));
    canvas.replaceChildren(edges.picture);
    for (const element of elements) canvas.append(element);
    shown?.minimap?.remove();
    shown = {
      items,
      itemOf,
      layout,
      elements,
      edges,
      minimap: layout.runsOn ? drawMinimap(items, layout, view, frame) : null,
    };
    view.style.height = "";
    if (shown.minimap) view.after(shown.minimap);
    else view.style.height = `${Math.min(view.offsetHeight, layout.height + 2)}px`;
    setScale(layout.runsOn ? scales.detailed : 0);
    reveal(view, elementOf(focus));
  };
  const refold = (change, focus = selection.box ?? data.boxes[0]) => {
    change();
    draw(focus);
    select(selection.box, { node: selection.node, origin: view });
    document.getElementById("search").dispatchEvent(new Event("input"));
  };

  const controls = { content: () => frame, resize: (factor) => setScale(scale * factor), fit: () => setScale(0) };
  const buttons = makeZoomable(view, controls);
  section.querySelector(".heading").append(buttons);
  if (canFold) {
    const fold = () => (selection.box ? foldAround(selection.box) : foldToOverview());
    buttons.prepend(
      button("Fold the selected box's module, or all modules", "Fold", () => refold(fold)),
      button("Unfold all modules", "Unfold", () => refold(unfoldAll)),
    );
  }
  view.addEventListener("click", (event) => {
    const item = shown.items[event.target.closest("[data-module]")?.dataset.module];
    if (!item) return;
    event.stopImmediatePropagation();
    refold(() => unfold(item), item.members[0]);
  });
  makeSelectable(view, data.boxes);
  draw(data.boxes[0]);
  onSelect((box, origin) => {
    shown.edges.mark(box && shown.itemOf[box.id]);
    if (!box || origin === view) return;
    if (!shown.itemOf[box.id].box) refold(() => unfoldAround(box));
    if (scale < 0.9 * scales.legible) setScale(scales.detailed);
    reveal(view, elementOf(box));
  });
}
