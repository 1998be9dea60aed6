// Draws again whatever a change of the state touches.
import { drawDetails } from "report/details.js";
import { byId, goToSection, inputById, make } from "report/dom.js";
import { drawFindings } from "report/findings.js";
import { drawFlame, listenToFlame, setFlame } from "report/flame.js";
import { drawHeading } from "report/heading.js";
import { paint } from "report/paint.js";
import { resolve } from "report/picks.js";
import { drawLegend, layOut } from "report/rows.js";
import { select } from "report/selection.js";
import { follow, state } from "report/state.js";
import { makeSortable } from "report/table.js";
import { drawTables } from "report/tables.js";
import { listenToTimeline, scrollToPick } from "report/timeline.js";

let selection = select(state);
let picked = resolve(state.pick);
/** @type {Map<string, string>} */
const drawn = new Map();

/** @param {string} part @param {unknown[]} inputs */
function hasChanged(part, ...inputs) {
  const before = drawn.get(part);
  drawn.set(part, JSON.stringify(inputs));
  return before !== drawn.get(part);
}

const repaint = () => paint(picked, selection.isSelected, selection.range);

function draw() {
  const { tids, range, showsIdle, pick, onlyPath, search, zoom } = state;
  if (hasChanged("selection", tids, range, showsIdle)) {
    selection = select(state);
    setFlame(selection);
    drawHeading(selection);
    drawTables(selection);
  }
  if (hasChanged("flame", tids, range, showsIdle, search, zoom, innerWidth)) drawFlame();
  const isNewPick = hasChanged("pick", pick, onlyPath);
  if (isNewPick) drawDetails((picked = resolve(pick)));
  if (hasChanged("rows", pick, onlyPath, tids)) layOut(picked);
  if (isNewPick) scrollToPick();
  [inputById("show-idle").checked, inputById("only-path").checked] = [showsIdle, onlyPath];
  repaint();
}

for (const { id, dataset } of document.querySelectorAll("section")) {
  byId("sections").append(make("button", { onclick: () => goToSection(id) }, dataset.link ?? ""));
}
document.querySelectorAll("table").forEach((table) => table.className === "sortable" && makeSortable(table));
drawFindings();
drawLegend();
listenToFlame();
listenToTimeline((range) => paint(picked, selection.isSelected, range));
byId("rows").addEventListener("scroll", repaint);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);
addEventListener("resize", draw);
follow(draw);
if (picked) goToSection("timeline-section");
