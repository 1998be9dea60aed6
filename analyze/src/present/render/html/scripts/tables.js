// The tables that follow the selection.
import { timeText } from "report/axis.js";
import { data, firstAfter, frameOf, namesOf, parentOf, stepsOf, tracks } from "report/data.js";
import { byId, make } from "report/dom.js";
import { linkTo } from "report/picks.js";
import { state } from "report/state.js";
import { numbers, tableOf, texts, times } from "report/table.js";
import { ARROW, duration, grouped, percent } from "report/words.js";

/**
 * @typedef {import("report/selection.js").Entry} Entry
 * @typedef {import("report/selection.js").Selection} Selection
 */

const MAX_ROWS = 30;
const MAX_FRAMES = 40;

/** @param {Selection} selection */
export function drawTables(selection) {
  const { entries, total, hasCounts } = selection;
  /** @type {<Row extends {time: number}>(heading: string) => import("report/table.js").Column<Row>[]} */
  const amounts = (heading) => [numbers("share", ({ time }) => time, ({ time }) => percent(time / total)), times(heading, ({ time }) => time)];
  const names = new Map(tracks.map((track) => [track.fullName, track.index]));
  const nameOf = tracks.map((track) => names.get(track.fullName) ?? 0);
  const stacks = summed(entries, (entry) => entry.node * tracks.length + nameOf[entry.track.index]);
  if (data.weight === "count" && hasCounts) stacks.sort((a, b) => b.count - a.count);
  /** @type {import("report/table.js").Column<Entry>[]} */
  const counts = [
    numbers("waits", ({ count }) => count, ({ count }) => (count ? grouped(count) : "-")),
    numbers("mean", ({ time, count }) => count && time / count, ({ time, count }) => (count ? duration(time / count) : "-")),
  ];
  const [reasons, threads] = [summed(entries, (entry) => entry.category.name), summed(entries, (entry) => entry.track.index)];
  byId("tables").replaceChildren(
    ...titled("The longest waits", "longest", longestWaits(selection), LONGEST_COLUMNS),
    ...titled("Reasons", "by-reason", reasons, [...amounts("time"), texts("reason", (entry) => entry.category.name)]),
    ...titled("Threads", "by-thread", threads, [...amounts("time"), texts("thread", (entry) => entry.track.label)]),
    ...titled("Stacks", "by-stack", stacks, [...amounts("time"), ...(hasCounts ? counts : []), texts("thread", (entry) => entry.track.fullName), stackColumn()]),
    ...titled("Functions", "by-function", functions(entries), [
      ...amounts("total"),
      times("self", (row) => row.own),
      texts("function", (row) => row.name, (row) => make("code", {}, row.name)),
    ]),
  );
}

/** @type {<Row extends {node: number}>() => import("report/table.js").Column<Row>} */
const stackColumn = () => texts("stack", ({ node }) => namesOf(node).join(ARROW), ({ node }) => stackElement(node));

/** @param {number} node */
export function stackElement(node, limit = MAX_FRAMES) {
  const names = namesOf(node);
  return make("code", {}, (names.length > limit ? ["…", ...names.slice(-limit)] : names).join(ARROW));
}

/** @type {<Row>(title: string, name: string, rows: Row[], columns: import("report/table.js").Column<NoInfer<Row>>[]) => Node[]} */
function titled(title, name, rows, columns) {
  return rows.length === 0 ? [] : [make("h3", {}, title), tableOf(name, columns, rows, MAX_ROWS)];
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
    for (let node = leaf, own = time; node; node = parentOf(node)) {
      const sum = sums[functionOf[frameOf(node)]];
      if (sum.name === "[estimated]") continue;
      if (sum.lastLeaf !== leaf) sum.time += time;
      [sum.own, own] = [sum.own + own, 0];
      sum.lastLeaf = leaf;
    }
  }
  return sums.filter((sum) => sum.time > 0).sort((a, b) => b.time - a.time);
}

/** Each with the time that it has in the selection. @param {Selection} selection */
function longestWaits({ range, isSelected, requests }) {
  /** @type {{track: import("report/data.js").Track, start: number, end: number}[]} */
  const stretches = requests?.followed.flatMap(stepsOf) ?? tracks.map((track) => ({ track, start: range?.[0] ?? 0, end: range?.[1] ?? data.length }));
  const seen = new Set();
  /** @type {{slice: import("report/data.js").Slice, time: number}[]} */
  let found = [];
  let bar = 0;
  const shorten = () => {
    found = found.sort((a, b) => b.time - a.time).slice(0, MAX_ROWS);
    bar = found[MAX_ROWS - 1]?.time ?? 0;
  };
  for (const { track, start: from, end: until } of stretches.filter((stretch) => isSelected[stretch.track.index])) {
    for (let at = firstAfter(track, from); track.slices[at]?.start < until; at++) {
      const slice = track.slices[at];
      const { isWait, isIdle } = slice.first.band.category;
      const time = Math.min(slice.end, until) - Math.max(isIdle && !state.showsIdle ? slice.ready : slice.start, from);
      if (!isWait || time <= bar || seen.has(slice)) continue;
      seen.add(slice);
      if (found.push({ slice, time }) > 8 * MAX_ROWS) shorten();
    }
  }
  shorten();
  return found.map(({ slice, time }) => {
    const { band, node } = slice.first.band.category.isIdle && !state.showsIdle && slice.second ? slice.second : slice.first;
    return { slice, time, band, node };
  });
}

/** @type {import("report/table.js").Column<ReturnType<typeof longestWaits>[number]>[]} */
const LONGEST_COLUMNS = [
  times("length", ({ time }) => time),
  numbers("start", ({ slice }) => slice.start, ({ slice }) => linkTo(`wait-${slice.index}`, slice, timeText(slice.start))),
  texts("thread", ({ slice }) => slice.track.label),
  texts("reason", ({ band }) => band.category.name),
  texts("woken by", ({ slice }) => data.texts[slice.actor] ?? "-"),
  stackColumn(),
];
