// Pan and zoom for a view that scrolls, so that touch and scroll bars work as they do anywhere.

import { button, html } from "./dom.js";

// A drag pans, and does not count as a click.
function panByDragging(view) {
  let travelled = 0;
  let last = null;
  view.addEventListener("pointerdown", (event) => {
    travelled = 0;
    const onScrollBar =
      event.target === view && (event.offsetX > view.clientWidth || event.offsetY > view.clientHeight);
    last = event.pointerType === "mouse" && event.button === 0 && !onScrollBar ? event : null;
  });
  window.addEventListener("pointermove", (event) => {
    if (!last || !event.buttons) return;
    const [dx, dy] = [last.clientX - event.clientX, last.clientY - event.clientY];
    travelled += Math.hypot(dx, dy);
    view.scrollBy(dx, dy);
    last = event;
  });
  window.addEventListener("pointerup", () => {
    last = null;
  });
  view.addEventListener("click", (event) => travelled > 4 && event.stopImmediatePropagation(), { capture: true });
}

// `resize(factor)` must scale the element `content()`, and `fit()` show all of it. Returns the buttons.
export function makeZoomable(view, { content, resize, fit }) {
  // The point (x, y) of the window stays where it is.
  const zoom = (factor, x, y) => {
    const before = content().getBoundingClientRect();
    resize(factor);
    const after = content().getBoundingClientRect();
    view.scrollBy(
      after.left + ((x - before.left) * after.width) / before.width - x,
      after.top + ((y - before.top) * after.height) / before.height - y,
    );
  };
  const zoomOnSelection = (factor) => {
    const { left, top, width, height } = (view.querySelector("[data-box].selected") ?? view).getBoundingClientRect();
    zoom(factor, left + width / 2, top + height / 2);
  };
  const actions = { "+": () => zoomOnSelection(1.5), "-": () => zoomOnSelection(1 / 1.5), 0: fit };
  view.addEventListener("keydown", (event) => {
    if (!event.ctrlKey && !event.metaKey) actions[event.key === "=" ? "+" : event.key]?.();
  });
  view.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 100), event.clientX, event.clientY);
  });
  panByDragging(view);
  return html(
    "div",
    { class: "buttons" },
    button("Zoom out", "−", actions["-"]),
    button("Zoom in", "+", actions["+"]),
    button("Fit all", "Fit", fit),
  );
}

// Scrolls the view, and never the page, if the element is out of its sight. Labels hide `margin` pixels at the left.
export function reveal(view, element, margin = 0) {
  if (!element) return;
  const [outer, inner] = [view, element].map((it) => it.getBoundingClientRect());
  const shift = (from, to, start, end) => (start < from || end > to ? (start + end - from - to) / 2 : 0);
  view.scrollBy(
    shift(outer.left + margin, outer.right, inner.left, inner.right),
    shift(outer.top, outer.bottom, inner.top, inner.bottom),
  );
}
