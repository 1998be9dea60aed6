// Reads what `views/report/data.rs` wrote. Times are nanoseconds on the axis, and -1 is none.
import { byId } from "report/dom.js";

/**
 * @typedef {{track: number, start: number, end: number, path: number}} Moment
 * @typedef {[name: string, tid: number, pid: number, place: string, recording: string, offset: number]} RawTrack
 * @typedef {{width: number, cells: number[]}} RawGrid
 * @typedef {{name: string, option: string, kind: string, isInferred: boolean, count: number, p50: number, p99: number, rows: number[], cells: number[][]}} RawGroup
 * @typedef {object} Raw
 * @property {string} inputs
 * @property {string} options
 * @property {number[]} tids
 * @property {boolean} hasWindow
 * @property {string} lengthOptions
 * @property {[min: number | null, max: number | null]} lengths
 * @property {string} rules
 * @property {boolean} hasManyHosts
 * @property {number} heatWidth
 * @property {boolean} hasReasons
 * @property {boolean} lacksIdle
 * @property {boolean} lacksWaits
 * @property {"off-cpu" | "on-cpu" | "wall" | "count"} weight
 * @property {number} length
 * @property {[start: number, length: number, unix: string][]} stretches
 * @property {number | null} offset of the axis into the only recording
 * @property {{kind: string, lines: string[], next: string, group: number | null, moment: Moment}[]} findings
 * @property {Moment | null} command
 * @property {RawGroup[]} spans
 * @property {number[]} lines
 * @property {number[]} bands
 * @property {number[]} slices
 * @property {number[]} shares
 * @property {RawGrid} byBand
 * @property {RawGrid} byLine
 * @property {[waits: number, others: number]} longestMerged
 * @property {{own: RawTrack[], otherCount: number, guests: RawTrack[]}} tracks
 * @property {[name: string, isEstimated: boolean][]} categories
 * @property {[steps: number[], sums: number[]][]} paths
 * @property {string[]} texts
 * @property {{frames: [name: string, colour: string][], nodes: number[]}} tree
 */

/** @type {Raw} */
export const data = JSON.parse(byId("data").textContent ?? "");

/**
 * @template Row
 * @param {number[]} flat
 * @param {number} size
 * @param {(numbers: number[], index: number) => Row} read
 */
const rowsOf = (flat, size, read) =>
  Array.from({ length: flat.length / size }, (_, index) => read(flat.slice(index * size, (index + 1) * size), index));

export const categories = data.categories.map(([name, isEstimated], index) => {
  return { index, name, isEstimated, isIdle: name === "idle", isWait: !name.startsWith("[") };
});
/** @typedef {typeof categories[number]} Category */

/**
 * @typedef {object} Track
 * @property {string} recording The option that selects its recording, if there are several.
 * @property {number} index
 * @property {"own" | "others" | "guest"} role A guest is only named by a path or a span.
 * @property {string} name
 * @property {string} fullName With its host, if there are several.
 * @property {number} offset From the axis to its recording's start.
 * @property {string} label
 * @property {number} tid
 * @property {Slice[]} slices in time order
 * @property {Cell[]} cells what was merged
 *
 * @typedef {{index: number, track: Track, category: Category}} Band
 * @typedef {{index: number, band: Band, node: number}} Line
 * @typedef {{band: Band, column: number, time: number}} Cell
 *
 * @typedef {object} Slice A run, lost time, or a wait: blocked until `ready`, and then runnable.
 * @property {number} index
 * @property {Track} track
 * @property {number} start
 * @property {number} ready
 * @property {number} end
 * @property {Line} first
 * @property {Line | undefined} second
 * @property {number} actor
 * @property {number} object
 * @property {number} path
 * @property {number} cuts
 */

/** @type {(role: Track["role"], name: string, label: string, tid: number) => Track} */
const track = (role, name, label, tid) => ({ index: 0, role, name, fullName: name, label, tid, offset: 0, recording: "", slices: [], cells: [] });
/** @type {(role: Track["role"]) => (raw: RawTrack) => Track} */
const thread = (role) => ([name, tid, , place, recording, offset]) => {
  const fullName = data.hasManyHosts ? `${name} on ${place}` : name;
  return { ...track(role, name, `${name} (${tid}${place && ", " + place})`, tid), fullName, recording, offset };
};

export const tracks = [
  ...data.tracks.own.map(thread("own")),
  track("others", "[other threads]", "all other threads", -1),
  ...data.tracks.guests.map(thread("guest")),
];
tracks.forEach((own, index) => (own.index = index));

/** @type {Band[]} */
export const bands = rowsOf(data.bands, 2, ([of, category], index) => ({ index, track: tracks[of], category: categories[category] }));
/** @type {Line[]} */
export const lines = rowsOf(data.lines, 2, ([band, node], index) => ({ index, band: bands[band], node }));
/** @type {Cell[]} */
export const bandCells = rowsOf(data.byBand.cells, 3, ([band, column, time]) => ({ band: bands[band], column, time }));
export const lineCells = rowsOf(data.byLine.cells, 4, ([line, column, time, count]) => ({ line: lines[line], column, time, count }));
/** How the running and the lost time of a track divides among stacks. */
export const shares = rowsOf(data.shares, 3, ([line, node, time]) => ({ line: lines[line], node, time }));
bandCells.forEach((cell) => cell.band.track.cells.push(cell));

/** @type {Slice[]} */
export const slices = [];
for (let at = 0, flat = data.slices; at < flat.length; ) {
  const isWait = lines[flat[at + 1]]?.band.category.isWait ?? true;
  const [gap, one, length, other = -1, runnable = 0, actor = -1, object = -1, path = -1, cuts = 0] = flat.slice(at, (at += isWait ? 9 : 3));
  const [first, second] = [lines[one] ?? lines[other], lines[other]];
  const start = (first.band.track.slices.at(-1)?.end ?? 0) + gap;
  const [ready, end] = [start + length, start + length + runnable];
  slices.push({ index: slices.length, track: first.band.track, start, ready, end, first, second, actor, object, path, cuts });
  first.band.track.slices.push(slices[slices.length - 1]);
}

/** The shortest length in a bin of the heat map. @param {number} bin */
export const binStart = (bin) => 2 ** (bin >> 1) * (bin & 1 ? 1.5 : 1);

/** @param {number} length */
export function binOf(length) {
  let bin = 2 * Math.ceil(Math.log2(Math.max(2, length))) + 1;
  while (bin > 2 && binStart(bin) > length) bin--;
  return bin;
}

export const spanGroups = data.spans.map((group, index) => {
  const spans = rowsOf(group.rows, 4, ([track, start, length, path], at) => {
    const [first, last] = [start, start + length - 1].map((time) => Math.floor(time / data.heatWidth));
    return { at, track, start, end: start + length, path, first, last, bin: binOf(length) };
  });
  const cells = group.cells.map(([first, last, bin, count, ...flat]) => {
    const parts = rowsOf(flat, 2, ([name, time]) => ({ name: data.texts[name], time }));
    return { first, last, bin, count, parts, time: parts.reduce((sum, part) => sum + part.time, 0) };
  });
  const noun = group.kind === "served" ? "request" : group.kind === "called" ? "call" : "span";
  return { ...group, index, noun, spans, cells, usual: spans[0], longest: Math.max(...spans.map(({ start, end }) => end - start)) };
});
/**
 * @typedef {typeof spanGroups[number]} SpanGroup
 * @typedef {SpanGroup["spans"][number]} Span
 * @typedef {SpanGroup["cells"][number]} HeatCell
 */

/** @param {number[]} flat @param {number} start */
function readSteps(flat, start) {
  return rowsOf(flat, 6, ([of, length, category, doing, node, count]) => {
    return { track: tracks[of], start, end: (start += length), time: length, category: categories[category], doing: data.texts[doing], node, count };
  });
}
/** @typedef {ReturnType<typeof readSteps>[number]} Step */

/** @param {{start: number, path: number}} subject */
export const stepsOf = ({ start, path }) => readSteps(data.paths[path]?.[0] ?? [], start);

/** Unlike merged steps, these give each thing that a thread did its true time. @param {{path: number}} subject */
export function sumsOf({ path }) {
  const [steps, sums] = data.paths[path] ?? [[], []];
  return readSteps(sums.length > 0 ? sums : steps, 0);
}

/** The stacks are one tree, whose root is node 0. @param {number} node */
export const parentOf = (node) => data.tree.nodes[2 * node - 2];
/** @param {number} node */
export const frameOf = (node) => data.tree.nodes[2 * node - 1];

/** @type {Map<number, number[]>} */
const knownStacks = new Map();
/** Its frames from the root. @param {number} leaf */
export function stackOf(leaf) {
  let stack = knownStacks.get(leaf);
  if (!stack) {
    stack = [];
    for (let node = leaf; node; node = parentOf(node)) stack.push(frameOf(node));
    knownStacks.set(leaf, stack.reverse());
  }
  return stack;
}

/** @param {number} leaf */
export const namesOf = (leaf) => stackOf(leaf).map((frame) => data.tree.frames[frame][0]);

/** The position of the track's first slice that ends after a time. @param {Track} own @param {number} time */
export function firstAfter(own, time) {
  let [low, high] = [0, own.slices.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (own.slices[middle].end <= time) low = middle + 1;
    else high = middle;
  }
  return low;
}
