import { showDetails } from "./details.js";
import { showFigures } from "./figures.js";
import { drawGraph } from "./graph.js";
import { drawRun } from "./run.js";
import { startSearch } from "./selection.js";
import { drawSweep } from "./sweep.js";
import { listCopies, listNodes } from "./tables.js";

export function main() {
  showFigures();
  showDetails();
  drawSweep();
  drawRun();
  drawGraph();
  listCopies();
  startSearch(listNodes());
}
