// The command lines that give in a terminal what the page shows.
import { optionAt } from "report/axis.js";
import { data } from "report/data.js";

/** @typedef {import("report/axis.js").Range} Range */

/** @param {string} view @param {(string | false)[]} options */
export function command(view, ...options) {
  return ["analyze", view, data.inputs, ...options].filter(Boolean).join(" ");
}

/** @param {Range} range */
export const windowOptions = ([start, end]) => `--from ${optionAt(start)} --until ${optionAt(end)}`;

/** Those that the report itself was made with. */
export function ownOptions() {
  const tids = data.tids.length > 0 && "-t " + data.tids;
  return [data.options, tids, data.hasWindow && windowOptions([0, data.length])].filter(Boolean).join(" ");
}

/** @param {import("report/state.js").State} state @param {Range | null} range */
export function selectionOptions({ tids, showsIdle }, range) {
  const chosen = tids.length > 0 ? tids : data.tids;
  const time = (range || data.hasWindow) && windowOptions(range ?? [0, data.length]);
  return [data.options, chosen.length > 0 && "-t " + chosen, time, !showsIdle && "--hide-idle"].filter(Boolean).join(" ");
}
