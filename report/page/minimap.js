// A strip that shows all of a large graph, and the part that is in sight. Dragging it moves the view.

import { boxClass, svg } from "./dom.js";
import { boxSize } from "./layout.js";

// `frame` is the scaled graph within `view`.
export function drawMinimap(items, layout, view, frame) {
  const spots = items.map(({ id, box, members }) => {
    const { x, y } = layout.places[id];
    const own = box ? { "data-box": box.id } : {};
    return svg("rect", { class: boxClass(members[0]), ...own, x: x - boxSize.width / 2, y, ...boxSize });
  });
  const sight = svg("rect", { class: "sight", height: layout.height });
  const extent = { viewBox: `0 0 ${layout.width} ${layout.height}`, preserveAspectRatio: "none" };
  const map = svg("svg", { class: "minimap", "aria-hidden": true, ...extent }, spots, sight);

  const follow = () => {
    sight.setAttribute("x", (layout.width * view.scrollLeft) / frame.offsetWidth);
    sight.setAttribute("width", layout.width * Math.min(1, view.clientWidth / frame.offsetWidth));
  };
  view.addEventListener("scroll", follow);
  new ResizeObserver(follow).observe(frame);

  const lead = (event) => {
    const { left, width } = map.getBoundingClientRect();
    if (event.buttons) view.scrollLeft = (frame.offsetWidth * (event.clientX - left)) / width - view.clientWidth / 2;
  };
  for (const type of ["pointerdown", "pointermove"]) map.addEventListener(type, lead);
  return map;
}
