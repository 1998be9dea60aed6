// Says what is selected: as filters in the heading, as a total, and as a command.
import { timeText } from "report/axis.js";
import { command, ownOptions, selectionOptions, spansCommand } from "report/commands.js";
import { data, tracks } from "report/data.js";
import { byId, commandElement, make } from "report/dom.js";
import { lengthsText } from "report/region.js";
import { change, state } from "report/state.js";
import { counted, duration, grouped } from "report/words.js";

const NOUNS = { "off-cpu": "off-CPU time", count: "off-CPU time", "on-cpu": "on-CPU time", wall: "wall-clock time" };

/** @param {import("report/selection.js").Selection} selection */
export function drawHeading(selection) {
  const { range, total, hiddenIdle, unsure, isWidened, requests } = selection;
  /** @type {(text: string, undo: Partial<import("report/state.js").State>) => HTMLElement} */
  const chip = (text, undo) => make("button", { title: "Remove this filter", onclick: () => change(undo) }, text + " ×");
  const chosen = tracks.filter((track) => state.tids.includes(track.tid) && track.role === "own");
  const threads = chosen.length === 1 ? chosen[0].label : counted(chosen.length, "thread");
  const chips = [
    ownOptions() && make("code", {}, ownOptions()),
    chosen.length > 0 && chip(threads, { tids: [] }),
    requests && chip(`${counted(requests.count, requests.group.noun)} of ${lengthsText(requests.region)}`, { region: null }),
    range && !requests && chip(`${timeText(range[0])} to ${timeText(range[1])}`, { range: null }),
    data.lacksIdle ? make("code", {}, "--hide-idle") : !state.showsIdle && chip("idle waits hidden", { showsIdle: true }),
  ];
  byId("filters").replaceChildren(...chips.filter((element) => element instanceof HTMLElement));
  if (requests) return drawRequestsTotal(requests, total);

  const lost = selection.entries.reduce((sum, entry) => sum + (entry.category.name === "[lost]" ? entry.time : 0), 0);
  const sentences = [
    `${duration(total)} of ${NOUNS[data.weight]} is selected${lost > 0 ? `, with ${duration(lost)} that was lost` : ""}.`,
    hiddenIdle > 0 && `${duration(hiddenIdle)} of idle waits is hidden.`,
    isWidened && `The range was widened to whole columns of ${duration(data.byBand.width)}, in which short waits are merged.`,
    unsure > 0 && `The stacks of ${duration(unsure)} are estimated from a longer stretch; the command gives them exactly.`,
    range && data.lengthOptions && "The command judges --min and --max within the range, and this page by whole waits.",
  ];
  byId("total").textContent = sentences.filter(Boolean).join(" ");
  byId("total").dataset.value = String(total);
  const weight = data.weight !== "off-cpu" && `--weight ${data.weight}`;
  const line = command("top", selectionOptions(state, range), weight);
  byId("same-command").replaceChildren(total > 0 ? "The same in a terminal: " : "Nothing matches, which in a terminal is an error: ", commandElement(line));
}

/** @param {import("report/region.js").Requests} requests @param {number} total */
function drawRequestsTotal({ region, group, count, time, followed }, total) {
  const sentences = [
    `${duration(total)} is shown, of the ${duration(time)} that the ${counted(count, "selected " + group.noun)} took: what lies on their critical paths.`,
    followed.length < count && `It is estimated from the paths of ${grouped(followed.length)} of them.`,
  ];
  byId("total").textContent = sentences.filter(Boolean).join(" ");
  byId("total").dataset.value = String(total);
  byId("same-command").replaceChildren(`Those ${group.noun}s in a terminal: `, commandElement(spansCommand(region)));
}
