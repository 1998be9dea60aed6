// Draws again whatever a change of the state touches.
import { spanGroups } from "report/data.js";
import { drawDetails } from "report/details.js";
import { byId, goToSection, inputById, keepClearOfHeader, make } from "report/dom.js";
import { drawFindings } from "report/findings.js";
import { drawFlame, listenToFlame, setFlame } from "report/flame.js";
import { drawHeading } from "report/heading.js";
import { paintHeatMaps } from "report/heat_map.js";
import { paint } from "report/paint.js";
import { isRequestOpen, resolve } from "report/picks.js";
import { drawRequests } from "report/requests.js";
import { drawLegend, layOut } from "report/rows.js";
import { select } from "report/selection.js";
import { follow, markPlace, state } from "report/state.js";
import { makeSortable, sortTables } from "report/table.js";
import { drawTables } from "report/tables.js";
import { listenToTimeline, refreshThreadSearch, scrollToPick } from "report/timeline.js";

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
  const { tids, range, region, showsIdle, pick, pathOf, sorts, search, zoom } = state;
  if (hasChanged("selection", tids, range, region, showsIdle)) {
    selection = select(state);
    setFlame(selection);
    drawHeading(selection);
    drawTables(selection);
    refreshThreadSearch();
  }
  if (hasChanged("requests", region)) drawRequests(selection.requests);
  if (hasChanged("heat maps", region, innerWidth)) paintHeatMaps();
  if (hasChanged("flame", tids, range, region, showsIdle, search, zoom, innerWidth)) drawFlame();
  const isNewPick = hasChanged("pick", pick, pathOf);
  if (isNewPick) drawDetails((picked = resolve(pick)));
  if (hasChanged("rows", pick, pathOf, tids, region?.group)) layOut(picked);
  if (isNewPick) scrollToPick();
  if (hasChanged("sorts", sorts)) sortTables();
  [inputById("show-idle").checked, inputById("only-path").checked] = [showsIdle, pathOf !== ""];
  inputById("only-path").disabled = !picked && !pathOf;
  keepClearOfHeader();
  repaint();
}

byId("latency-section").hidden = byId("requests-section").hidden = spanGroups.length === 0;
byId("tasks-section").hidden = !byId("tasks-section").querySelector("table");
for (const { id, dataset, hidden } of document.querySelectorAll("section")) {
  const onclick = () => {
    markPlace();
    goToSection(id);
  };
  if (!hidden) byId("sections").append(make("button", { onclick }, dataset.link ?? ""));
}
document.querySelectorAll("table").forEach((table) => table.className === "sortable" && makeSortable(table));
drawFindings();
drawLegend();
listenToFlame();
listenToTimeline((range) => paint(picked, selection.isSelected, range));
byId("rows").addEventListener("scroll", repaint);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => [repaint, paintHeatMaps].forEach((again) => again()));
addEventListener("resize", draw);
follow(draw);
if (picked) goToSection(isRequestOpen() ? "request-details" : "timeline-section");
