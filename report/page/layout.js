// Lays a graph out in rows from the top down, and wraps the rows into columns, as a newspaper does.

import { greatest, least, sum } from "./data.js";

export const boxSize = { width: 172, height: 40 };
const rowPitch = 60;
const boxGap = 14;
const lanePitch = 7;
const widestBundle = 35;
const gutter = 20;

// Each box goes as near to its readers as there is room, which keeps both the edges short and the rows narrow.
function rankBoxes(boxes) {
  const depths = [];
  const crowds = [];
  for (const box of boxes.toReversed()) {
    const room = box.sources.length > 0 ? 3 : 6;
    let depth = Math.max(0, 1 + greatest(box.readers, (reader) => depths[reader.id]));
    while (crowds[depth] >= room) depth++;
    crowds[depth] = (crowds[depth] ?? 0) + 1;
    depths[box.id] = depth;
  }
  return depths.map((depth) => crowds.length - 1 - depth);
}

// A row holds spots: boxes, and the places where an edge passes through. All edges from one box share their way down.
function makeRows(boxes) {
  const ranks = rankBoxes(boxes);
  const rows = Array.from({ length: 1 + greatest(ranks, (rank) => rank) }, () => []);
  const addSpot = (rank, box) => {
    const spot = { box, rank, width: box ? boxSize.width : 0, x: 0, above: [], below: [] };
    rows[rank].push(spot);
    return spot;
  };
  const link = (upper, lower) => {
    upper.below.push(lower);
    lower.above.push(upper);
  };
  const spots = boxes.map((box) => addSpot(ranks[box.id], box));
  const routes = [];
  for (const box of boxes) {
    const trunk = [spots[box.id]];
    for (const reader of box.readers) {
      const length = ranks[reader.id] - ranks[box.id];
      while (trunk.length < length) {
        trunk.push(addSpot(ranks[box.id] + trunk.length, null));
        link(...trunk.slice(-2));
      }
      link(trunk[length - 1], spots[reader.id]);
      routes.push({ from: box, to: reader, spots: [...trunk.slice(0, length), spots[reader.id]] });
    }
  }
  return { rows, spots, routes };
}

// Puts a row's spots as near as their order allows to where they want to be, by pooling neighbours that collide.
function spread(row) {
  const pools = [];
  let offset = 0;
  for (const [index, spot] of row.entries()) {
    if (index > 0)
      offset += (row[index - 1].width + spot.width) / 2 + (spot.box || row[index - 1].box ? boxGap : lanePitch);
    spot.offset = offset;
    const pool = { start: index, end: index + 1, x: spot.wish - offset, weight: spot.weight };
    while (pools.at(-1)?.x > pool.x) {
      const other = pools.pop();
      pool.x = (pool.x * pool.weight + other.x * other.weight) / (pool.weight + other.weight);
      pool.weight += other.weight;
      pool.start = other.start;
    }
    pools.push(pool);
  }
  for (const pool of pools) for (const spot of row.slice(pool.start, pool.end)) spot.x = pool.x + spot.offset;
}

// Each pass moves spots towards their neighbours in the row before. A box follows boxes, so that chains stay straight.
function arrange(rows) {
  for (const [pass, side] of ["above", "below", "above", "below", "above"].entries()) {
    for (const row of side === "above" ? rows : rows.toReversed()) {
      for (const spot of row) {
        const alike = spot[side].filter((other) => !other.box === !spot.box);
        const guides = alike.length ? alike : spot[side];
        const leaders = guides.filter((other) => other.above.length > 0);
        const followed = leaders.length ? leaders : guides;
        spot.wish = followed.length ? sum(followed, (other) => other.x) / followed.length : spot.x;
        spot.weight = spot.box && alike.length && spot.above.length ? 1000 : 1;
      }
      if (pass < 4) row.sort((one, other) => one.wish - other.wish);
      spread(row);
    }
  }
}

// Columns of at most `height` rows, each ending where few edges go on.
function wrap(rows, height) {
  const leaving = (end) => rows[end - 1].filter((spot) => spot.below.length > 0);
  const columns = [];
  let left = gutter;
  for (let start = 0; start < rows.length; ) {
    let end = Math.min(rows.length, start + height);
    for (let earlier = end - 1; end < rows.length && earlier >= start + 0.8 * height; earlier--) {
      if (leaving(earlier).length < leaving(end).length) end = earlier;
    }
    const spots = rows.slice(start, end).flat();
    const shift = left - least(spots, (spot) => spot.x - spot.width / 2);
    const right = shift + greatest(spots, (spot) => spot.x + spot.width / 2);
    const lanes = leaving(end);
    const pitch = Math.min(lanePitch, widestBundle / lanes.length);
    columns.push({ start, end, spots, shift, right, lanes, pitch });
    left = right + 2 * gutter + pitch * Math.max(0, lanes.length - 1);
    start = end;
  }
  const margin = gutter + greatest(columns, ({ lanes, pitch }) => lanes.length * pitch);
  const bottom = margin + rowPitch * (greatest(columns, ({ start, end }) => end - start) - 1) + boxSize.height;
  return { columns, margin, width: left - gutter, height: bottom + margin };
}

// A path's commands from the foot of one spot to the head of the next.
function stretch(upper, lower) {
  const foot = upper.y + boxSize.height;
  if (upper.column === lower.column) {
    const middle = (foot + lower.y) / 2;
    return `V${foot}C${upper.left} ${middle} ${lower.left} ${middle} ${lower.left} ${lower.y}`;
  }
  const { lanes, pitch, right } = upper.column;
  const lane = lanes.length - 1 - lanes.indexOf(upper);
  const x = right + gutter + lane * pitch;
  const low = foot + 12 + lane * pitch;
  const high = lower.y - 16 - (lanes.length - 1 - lane) * pitch;
  return `V${low - 6}q0 6 6 6H${x - 6}q6 0 6-6V${high + 6}q0-6 6-6H${lower.left - 6}q6 0 6 6V${lower.y}`;
}

// The wrapping that lets the whole graph be largest in the `room`. If even that is below the scale `legible`, the one
// that fills the room's height at the scale `detailed`, and runs on to the right.
function chooseWrapping(rows, room, { legible, detailed }) {
  const choices = [wrap(rows, rows.length)];
  for (let height = rows.length - 1; height >= 6; height = Math.floor(height * 0.95)) choices.push(wrap(rows, height));
  const scale = ({ width, height }) => Math.min(1, room.width / width, room.height / height);
  const largest = greatest(choices, scale);
  if (largest >= legible) return choices.find((choice) => scale(choice) >= 0.97 * largest);
  return { ...(choices.find((choice) => choice.height * detailed <= room.height) ?? choices.at(-1)), runsOn: true };
}

// A box's x is that of its middle, and its y that of its top.
export function layOut(boxes, room, scales) {
  const { rows, spots, routes } = makeRows(boxes);
  arrange(rows);
  const best = chooseWrapping(rows, room, scales);
  for (const column of best.columns) {
    for (const spot of column.spots) {
      Object.assign(spot, {
        column,
        left: spot.x + column.shift,
        y: best.margin + (spot.rank - column.start) * rowPitch,
      });
    }
  }
  const pathOf = ([first, ...rest]) =>
    `M${first.left} ${first.y + boxSize.height}${rest.map((spot, index) => stretch(rest[index - 1] ?? first, spot)).join("")}`;
  return {
    runsOn: best.runsOn,
    width: best.width,
    height: best.height,
    places: spots.map((spot) => ({ x: spot.left, y: spot.y })),
    edges: routes.map(({ from, to, spots }) => ({ from, to, path: pathOf(spots) })),
  };
}
