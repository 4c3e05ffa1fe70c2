// One run: the queues, and below them each arena, over one axis of time.

import { data, greatest, sayBytes, sayDevice, sayTime, steps, ticksUpTo, titleOf } from "./data.js";
import { boxClass, deviceClass, deviceTag, html } from "./dom.js";
import { makeSelectable, onSelect, selection } from "./selection.js";
import { makeZoomable, reveal } from "./zoom.js";

// Where a step starts and ends, and where the axis ends.
function timeAxis() {
  const end = greatest(steps, (step) => step.end_ms) || 1;
  return { end, from: (step) => step.start_ms, to: (step) => step.end_ms, say: sayTime, name: "time, predicted" };
}

// Gives short steps as much room as long ones.
function stepAxis() {
  const say = (tick) => (Number.isInteger(tick) ? String(tick) : "");
  return { end: steps.length, from: (step) => step.position, to: (step) => step.position + 1, say, name: "step" };
}

function percent(part, whole) {
  return `${(100 * part) / whole}%`;
}

function lane(kind, label, ...marks) {
  return html(
    "div",
    { class: `lane ${kind}` },
    html("div", { class: "label" }, label),
    html("div", { class: "track" }, marks),
  );
}

// `span(axis)` gives the mark's start and end.
function timed(marks, span, attributes, text) {
  const element = html("div", attributes, html("span", {}, text));
  marks.push({ element, span });
  return element;
}

function queueLane(queue, index, marks) {
  const bars = steps
    .filter((step) => step.queue === index)
    .map((step) => {
      const title = `${step.name}: ${sayTime(step.end_ms - step.start_ms)}, predicted`;
      const attributes = { class: `mark ${boxClass(step)}`, "data-box": step.id, title };
      return timed(marks, (axis) => [axis.from(step), axis.to(step)], attributes, titleOf(step));
    });
  return lane("queue", [deviceTag(queue.device, queue.device), ` ${queue.role}`], bars);
}

function drawBuffer(buffer, top, marks) {
  const writer = data.boxes[buffer.writer];
  const users = [writer, ...buffer.readers.map((id) => data.boxes[id])];
  const heir = data.boxes[buffer.overwritten_by];
  const span = (axis) => [axis.from(writer), greatest(users, (user) => (user === heir ? axis.from : axis.to)(user))];
  const kind = buffer.workspace ? "workspace" : writer.kind === "copy" ? "copy" : "";
  const name = buffer.workspace ? `workspace of ${writer.name}` : writer.name;
  const attributes = {
    class: `mark ${kind} ${deviceClass(buffer.device)}`,
    "data-box": writer.id,
    style: `bottom:${percent(buffer.offset, top)};height:${percent(buffer.bytes, top)}`,
    title: `${name}: ${sayBytes(buffer.bytes)} at offset ${buffer.offset}`,
  };
  return timed(marks, span, attributes, sayBytes(buffer.bytes));
}

// Its height is that of the arena, or of what the budget leaves for it unless that would dwarf it.
function arenaLanes(device, marks) {
  const room = device.budget_bytes - device.weight_bytes - device.output_bytes;
  const others = device.output_bytes > 0 ? "weights and outputs" : "weights";
  const showsRoom = room <= 2 * device.arena_bytes;
  const top = Math.max(device.arena_bytes, showsRoom ? room : 0);
  const line = (kind, bytes) => html("div", { class: `limit ${kind}`, style: `bottom:${percent(bytes, top)}` });
  const key = (kind, text) => html("span", {}, html("i", { class: `swatch limit ${kind}` }), text);
  const heading = html(
    "h3",
    {},
    deviceTag(device.name, `${sayDevice(device.name)} arena, ${sayBytes(device.arena_bytes)}`),
    key("bound", `lower bound, ${sayBytes(device.lower_bound_bytes)}`),
    "budget_bytes" in device &&
      key("budget", `budget less ${others}, ${sayBytes(room)}${showsRoom ? "" : " (far above)"}`),
  );
  const buffers = data.buffers.filter((buffer) => buffer.device === device.name);
  const scale = [sayBytes(top), "offset", "0"].map((text) => html("span", {}, text));
  const drawn = buffers.map((buffer) => drawBuffer(buffer, top, marks));
  return [
    heading,
    lane("arena", scale, drawn, line("bound", device.lower_bound_bytes), showsRoom && line("budget", room)),
  ];
}

function axisSwitch(onChange) {
  const choice = (text, axis, checked) => {
    const input = html("input", { type: "radio", name: "axis", onchange: () => onChange(axis()) });
    input.checked = checked;
    return html("label", {}, input, text);
  };
  return html("div", { class: "switch" }, choice("Time", timeAxis, true), choice("Steps", stepAxis, false));
}

export function drawRun() {
  const section = document.getElementById("run");
  section.hidden = steps.length === 0;
  if (section.hidden) return;
  const view = section.querySelector(".view");
  const marks = [];
  const ruler = lane("ruler", "");
  const cursor = html("div", { class: "cursor" });
  const sheet = html(
    "div",
    { class: "sheet" },
    ruler,
    data.queues.map((queue, index) => steps.some((step) => step.queue === index) && queueLane(queue, index, marks)),
    data.devices.filter((device) => device.arena_bytes > 0).map((device) => arenaLanes(device, marks)),
    lane("overlay", "", cursor),
  );
  view.append(sheet);
  const [axisName, track] = ruler.children;

  let axis = timeAxis();
  let zoom = 1;
  const place = (element, [from, to]) => {
    element.style.left = percent(from, axis.end);
    element.style.width = percent(to - from, axis.end);
  };
  const drawCursor = () => {
    cursor.hidden = !steps.includes(selection.box);
    if (!cursor.hidden) place(cursor, [axis.from(selection.box), axis.to(selection.box)]);
  };
  const setZoom = (wanted) => {
    zoom = Math.min(500, Math.max(1, wanted));
    sheet.style.width = `${100 * zoom}%`;
    const ticks = ticksUpTo(axis.end, Math.max(2, track.clientWidth / 80));
    if ((1 - ticks.at(-1) / axis.end) * track.clientWidth < 50) ticks.pop();
    const label = (tick) => (tick === 0 ? "0" : axis.say(tick, 6));
    track.replaceChildren(
      ...ticks.map((tick) => html("span", { style: `left:${percent(tick, axis.end)}` }, label(tick))),
    );
  };
  const setAxis = (chosen) => {
    axis = chosen;
    axisName.textContent = axis.name;
    for (const { element, span } of marks) place(element, span(axis));
    setZoom(zoom);
    drawCursor();
  };
  setAxis(axis);

  const swatch = (kind, text) => html("span", {}, html("i", { class: `swatch ${kind}` }), text);
  section.querySelector(".caption").append(swatch("copy", "copy"), swatch("workspace device-0", "workspace"));
  const controls = { content: () => track, resize: (factor) => setZoom(zoom * factor), fit: () => setZoom(1) };
  section.querySelector(".heading").append(axisSwitch(setAxis), makeZoomable(view, controls));
  makeSelectable(view, steps);
  window.addEventListener("resize", () => setZoom(zoom));
  onSelect((_, origin) => {
    drawCursor();
    if (origin !== view) reveal(view, view.querySelector(".queue .selected"), axisName.offsetWidth);
  });
}
