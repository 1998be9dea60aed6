// The command lines that give in a terminal what the page shows.
import { optionAt } from "report/axis.js";
import { binStart, data, spanGroups, tracks } from "report/data.js";
import { rangeOf, wholeOf } from "report/region.js";

/** @typedef {import("report/axis.js").Range} Range */

/** @param {string} view @param {(string | false)[]} options */
export function command(view, ...options) {
  return ["analyze", view, data.inputs, ...options].filter(Boolean).join(" ");
}

/** @param {Range} range */
export const windowOptions = ([start, end]) => `--from ${optionAt(start)} --until ${optionAt(end)}`;

/** Those that the report itself was made with. @param {Range | null} range takes the place of its window */
export function ownOptions(range = null, tids = data.tids, lengths = data.lengthOptions) {
  const time = (range || data.hasWindow) && windowOptions(range ?? [0, data.length]);
  return [data.options, lengths, tids.length > 0 && "-t " + tids, time].filter(Boolean).join(" ");
}

/** @param {import("report/state.js").State} state @param {Range | null} range */
export function selectionOptions({ tids, showsIdle }, range) {
  return [ownOptions(range, tids.length > 0 ? tids : data.tids), !showsIdle && "--hide-idle"].filter(Boolean).join(" ");
}

/** It follows exactly this stretch of one thread. @param {import("report/data.js").Moment} moment */
export function pathCommand({ track, start, end }) {
  const { tid, offset, recording, role } = tracks[track];
  return role === "others" ? "" : command("path", `--span ${tid}-${offset + start}-${end - start}`, recording, data.rules);
}

/** @param {import("report/region.js").Region} region */
export function spansCommand(region) {
  const [group, [least, most]] = [spanGroups[region.group], data.lengths];
  const all = wholeOf(group);
  const min = region.low > all.low ? binStart(region.low) : least;
  const max = region.high < all.high ? binStart(region.high + 1) - 1 : most;
  const lengths = [min !== null && `--min ${min}ns`, max !== null && `--max ${max}ns`].filter(Boolean).join(" ");
  const range = region.first > 0 || region.last < all.last ? rangeOf(region) : null;
  return command("spans", group.option, ownOptions(range, data.tids, lengths));
}
