// Builds elements. Strings only ever become text nodes or attributes' values, never markup.

import { data, sayDevice } from "./data.js";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function button(label, text, onclick) {
  return html("button", { type: "button", title: label, "aria-label": label, onclick }, text);
}

// The class that gives a device its colour and its symbol.
export function deviceClass(name) {
  const index = data.devices.findIndex((device) => device.name === name);
  return `device-${index > 0 ? 1 + ((index - 1) % 4) : index === 0 ? 0 : 4}`;
}

export function deviceTag(name, text = sayDevice(name)) {
  return html("span", { class: `tag ${deviceClass(name)}` }, text);
}

// The class that says what kind of thing a box is, in every view.
export function boxClass(box) {
  return `${box.kind} ${box.kind === "copy" || box.kind === "input" || box.kind === "output" ? "" : deviceClass(box.device)}`;
}

// A heading that starts with # is of a column of numbers.
export function table(headings, rows) {
  const align = (column) => ({ class: headings[column].startsWith("#") ? "number" : "" });
  const head = headings.map((text, column) => html("th", { scope: "col", ...align(column) }, text.replace("#", "")));
  const body = rows.map((cells) =>
    html(
      "tr",
      {},
      cells.map((cell, column) => html("td", align(column), cell)),
    ),
  );
  const whole = html("table", {}, html("thead", {}, html("tr", {}, head)), html("tbody", {}, body));
  return html("div", { class: "table", tabindex: 0 }, whole);
}
