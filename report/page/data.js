// What report/page.cpp gathered, and the words for it.

export const data = JSON.parse(document.getElementById("data").textContent);

for (const node of data.nodes) node.boxes = [];
for (const [id, box] of data.boxes.entries()) {
  Object.assign(box, { id, readers: [] });
  for (const key of ["nodes", "views"]) box[key] = box[key].map((index) => data.nodes[index]);
  box.sources = box.sources.map((index) => data.boxes[index]);
  for (const source of box.sources) source.readers.push(box);
  for (const node of [...box.nodes, ...box.views]) node.boxes.push(box);
}

// Streamed weights wait on the host, which is the first device.
data.devices[0].weight_bytes += sum(data.devices, (device) => device.streamed_bytes);

// The kernels and copies, in the order in which they are issued.
export const steps = data.boxes.filter((box) => "queue" in box);
for (const [position, step] of steps.entries()) step.position = position;

export const measured = data.simulated ? "simulated" : "measured";

export function sum(items, value) {
  return items.reduce((total, item) => total + value(item), 0);
}

export function greatest(items, value) {
  return items.reduce((most, item) => Math.max(most, value(item)), -Infinity);
}

export function least(items, value) {
  return -greatest(items, (item) => -value(item));
}

export function count(number, noun, plural = `${noun}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
}

export function sayBytes(bytes) {
  const unit = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** unit).toFixed(unit ? 1 : 0)}\u00a0${["B", "KiB", "MiB", "GiB", "TiB"][unit]}`;
}

export function sayRate(rate) {
  return rate.toFixed(rate > 0 && rate < 100 ? 1 : 0);
}

export function sayTime(ms, digits = 3) {
  const [amount, unit] = ms >= 1000 ? [ms / 1000, "s"] : ms >= 1 ? [ms, "ms"] : [ms * 1000, "µs"];
  return `${Number(amount.toPrecision(digits))}\u00a0${unit}`;
}

export function sayDevice(name) {
  return name.startsWith("sim:") ? `${name} (simulated)` : name;
}

// What a box does, in a word or two.
export function titleOf(box) {
  if (box.kind === "copy") return `${box.streamed ? "stream" : "copy"} ${sayBytes(box.bytes)}`;
  if (box.nodes.length === 0) return box.kind === "kernel" ? "reorder" : box.kind;
  const main = box.nodes.find((node) => /^(Conv|MatMul|Gemm)/.test(node.op)) ?? box.nodes[0];
  const op = main.op.replace("Normalization", "Norm").replace("GlobalAverage", "GlobalAvg");
  return box.nodes.length > 1 ? `${op} +${box.nodes.length - 1}` : op;
}

export function kernelOf(node) {
  if (node.stage >= data.planned_stage_count) return `chosen in stage ${node.stage}`;
  return node.fused_into ? `fused into ${node.fused_into}` : node.kernel || "none";
}

// Round numbers from 0 up to `end`, at most `most` steps apart.
export function ticksUpTo(end, most) {
  const power = 10 ** Math.floor(Math.log10(end / most));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= end / most);
  return Array.from({ length: Math.floor(end / step) + 1 }, (_, index) => index * step);
}
