// The tables that follow the selection.
import { timeText } from "report/axis.js";
import { data, firstAfter, frameOf, namesOf, parentOf, tracks } from "report/data.js";
import { byId, make } from "report/dom.js";
import { linkTo } from "report/picks.js";
import { state } from "report/state.js";
import { tableOf } from "report/table.js";
import { ARROW, duration, grouped, percent } from "report/words.js";

/**
 * @typedef {import("report/selection.js").Entry} Entry
 * @typedef {import("report/selection.js").Selection} Selection
 * @typedef {import("report/table.js").Cell} Cell
 */

const MAX_ROWS = 30;
const MAX_FRAMES = 40;

/** @param {Selection} selection */
export function drawTables(selection) {
  const { entries, total, hasCounts } = selection;
  /** @param {number} time @returns {Cell[]} */
  const amounts = (time) => [[time, percent(time / total)], [time, duration(time)]];
  const names = new Map(tracks.map((track) => [track.name, track.index]));
  const nameOf = tracks.map((track) => names.get(track.name) ?? 0);
  const stacks = summed(entries, (entry) => entry.node * tracks.length + nameOf[entry.track.index]);
  if (data.weight === "count" && hasCounts) stacks.sort((a, b) => b.count - a.count);
  /** @param {Entry} entry @returns {Cell[]} */
  const counts = ({ time, count }) => {
    return hasCounts ? [[count, count ? grouped(count) : "-"], [count && time / count, count ? duration(time / count) : "-"]] : [];
  };
  byId("tables").replaceChildren(
    ...titled("Longest waits", "longest", ["length", "start", "thread", "reason", "woken by", "stack"], longestWaits(selection), longestRow),
    ...titled("Reasons", "by-reason", ["share", "time", "reason"], summed(entries, (entry) => entry.category.name), (entry) => {
      return [...amounts(entry.time), entry.category.name];
    }),
    ...titled("Threads", "by-thread", ["share", "time", "thread"], summed(entries, (entry) => entry.track.index), (entry) => {
      return [...amounts(entry.time), entry.track.label];
    }),
    ...titled("Stacks", "by-stack", ["share", "time", ...(hasCounts ? ["waits", "mean"] : []), "thread", "stack"], stacks, (entry) => {
      return [...amounts(entry.time), ...counts(entry), entry.track.name, stackElement(entry.node)];
    }),
    ...titled("Functions", "by-function", ["share", "total", "self", "function"], functions(entries), ({ name, time, own }) => {
      return [...amounts(time), [own, duration(own)], make("code", {}, name)];
    }),
  );
}

/** @param {number} node */
export function stackElement(node, limit = MAX_FRAMES) {
  const names = namesOf(node);
  return make("code", {}, (names.length > limit ? ["…", ...names.slice(-limit)] : names).join(ARROW));
}

/** @type {<Row>(title: string, name: string, headings: string[], rows: Row[], cells: (row: Row) => Cell[]) => Node[]} */
function titled(title, name, headings, rows, cells) {
  const part = rows.length > MAX_ROWS && name !== "longest" ? `: the largest ${MAX_ROWS} of ${grouped(rows.length)}` : "";
  return rows.length === 0 ? [] : [make("h3", {}, title + part), tableOf(name, headings, rows.slice(0, MAX_ROWS).map(cells))];
}

/** The largest first. @param {Entry[]} entries @param {(entry: Entry) => number | string} keyOf */
function summed(entries, keyOf) {
  /** @type {Map<number | string, Entry>} */
  const sums = new Map();
  for (const entry of entries) {
    const sum = sums.get(keyOf(entry));
    if (!sum) sums.set(keyOf(entry), { ...entry });
    else [sum.time, sum.count] = [sum.time + entry.time, sum.count + entry.count];
  }
  return [...sums.values()].sort((a, b) => b.time - a.time);
}

// One name can be several frames, such as a function in the kernel and one in a library.
const firstFrames = new Map(data.tree.frames.map(([name], frame) => [name, frame]));
const functionOf = data.tree.frames.map(([name]) => firstFrames.get(name) ?? 0);

/** A function counts once in a stack, however often it recurs. @param {Entry[]} entries */
function functions(entries) {
  const sums = data.tree.frames.map(([name]) => ({ name, time: 0, own: 0, lastLeaf: 0 }));
  for (const { node: leaf, time } of summed(entries, (entry) => entry.node)) {
    for (let node = leaf; node; node = parentOf(node)) {
      const sum = sums[functionOf[frameOf(node)]];
      if (sum.lastLeaf !== leaf) sum.time += time;
      if (node === leaf) sum.own += time;
      sum.lastLeaf = leaf;
    }
  }
  return sums.filter((sum) => sum.time > 0).sort((a, b) => b.time - a.time);
}

/** Each with the time that it has in the selection. @param {Selection} selection */
function longestWaits({ range, isSelected }) {
  const [from, until] = range ?? [0, data.length];
  /** @type {{slice: import("report/data.js").Slice, time: number}[]} */
  let found = [];
  let bar = 0;
  const shorten = () => {
    found = found.sort((a, b) => b.time - a.time).slice(0, MAX_ROWS);
    bar = found[MAX_ROWS - 1]?.time ?? 0;
  };
  for (const track of tracks.filter(({ index }) => isSelected[index])) {
    for (let at = firstAfter(track, from); track.slices[at]?.start < until; at++) {
      const slice = track.slices[at];
      const { isWait, isIdle } = slice.first.band.category;
      const time = Math.min(slice.end, until) - Math.max(isIdle && !state.showsIdle ? slice.ready : slice.start, from);
      if (isWait && time > bar && found.push({ slice, time }) > 8 * MAX_ROWS) shorten();
    }
  }
  shorten();
  return found;
}

/** @param {ReturnType<typeof longestWaits>[number]} wait @returns {Cell[]} */
function longestRow({ slice, time }) {
  const { index, track, start, first, second, actor } = slice;
  const { band, node } = first.band.category.isIdle && !state.showsIdle && second ? second : first;
  const link = linkTo(`wait-${index}`, { ...slice, track: track.index }, timeText(start));
  return [[time, duration(time)], [start, link], track.label, band.category.name, data.texts[actor] ?? "-", stackElement(node)];
}
