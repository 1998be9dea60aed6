// A region of a heat map: the requests that lie wholly within its columns, and in its bins.
import { binStart, data, spanGroups, sumsOf } from "report/data.js";
import { duration } from "report/words.js";

/**
 * @typedef {{group: number, first: number, last: number, low: number, high: number}} Region
 * @typedef {{first: number, last: number, bin: number}} Placed
 */

export const LAST_COLUMN = Math.ceil(data.length / data.heatWidth) - 1;

/** @param {Region} region @param {Placed} placed */
export const holds = ({ first, last, low, high }, placed) => first <= placed.first && placed.last <= last && low <= placed.bin && placed.bin <= high;

/** @param {Region} region @returns {import("report/axis.js").Range} */
export const rangeOf = ({ first, last }) => [first * data.heatWidth, Math.min(data.length, (last + 1) * data.heatWidth)];

/** @param {Region} region */
export const lengthsText = ({ low, high }) => `${duration(binStart(low))} to ${duration(binStart(high + 1))}`;

/** All of a group. Its cells come with the slowest first. @param {import("report/data.js").SpanGroup} group @returns {Region} */
export const wholeOf = ({ index, cells }) => ({ group: index, first: 0, last: LAST_COLUMN, low: cells[cells.length - 1].bin, high: cells[0].bin });

/** A request is drawn where it ends, so a region reaches back to where those drawn in it began. @param {Region} drawn @returns {Region} */
export function withBeginnings(drawn) {
  const cells = spanGroups[drawn.group].cells.filter((cell) => holds(drawn, { ...cell, first: cell.last }));
  return { ...drawn, first: cells.reduce((first, cell) => Math.min(first, cell.first), drawn.first) };
}

/** The fewest bins that hold the slowest hundredth. @param {import("report/data.js").SpanGroup} group @returns {Region} */
export function slowestOf(group) {
  let left = Math.ceil(group.count / 100);
  return { ...wholeOf(group), low: group.cells.find((cell) => (left -= cell.count) <= 0)?.bin ?? 0 };
}

/** Exact, from all of its requests. @param {import("report/data.js").HeatCell[]} cells */
export function totalsOf(cells) {
  /** @type {Map<string, number>} */
  const parts = new Map();
  cells.forEach((cell) => cell.parts.forEach(({ name, time }) => parts.set(name, (parts.get(name) ?? 0) + time)));
  return { count: cells.reduce((sum, cell) => sum + cell.count, 0), time: cells.reduce((sum, cell) => sum + cell.time, 0), parts };
}

/** The page has the paths of only some requests, and each stands for the others of its cell. @param {Region} region */
export function requestsIn(region) {
  const group = spanGroups[region.group];
  const [cells, spans] = [group.cells.filter((cell) => holds(region, cell)), group.spans.filter((span) => holds(region, span))];
  const followed = spans.filter((span) => span.path >= 0);
  /** @param {Placed} placed */
  const keyOf = ({ first, last, bin }) => `${first} ${last} ${bin}`;
  const examples = Map.groupBy(followed, keyOf);
  const sums = cells.flatMap((cell) => {
    const own = examples.get(keyOf(cell)) ?? [];
    const weight = cell.time / own.reduce((sum, { start, end }) => sum + end - start, 0);
    return own.flatMap(sumsOf).map((sum) => ({ ...sum, time: sum.time * weight }));
  });
  return { region, group, spans, followed, sums, ...totalsOf(cells) };
}
/** @typedef {ReturnType<typeof requestsIn>} Requests */
