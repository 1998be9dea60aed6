// Sums the selected time by track and stack.
import { bandCells, bands, data, firstAfter, lineCells, lines, shares, tracks } from "report/data.js";
import { rangeOf, requestsIn } from "report/region.js";

/**
 * @typedef {import("report/axis.js").Range} Range
 * @typedef {import("report/data.js").Track} Track
 * @typedef {{track: Track, category: import("report/data.js").Category, node: number, time: number, count: number}} Entry
 * @typedef {ReturnType<typeof select>} Selection
 */

/** @param {import("report/state.js").State} state */
export function select({ tids, range: asked, showsIdle, region }) {
  const chosen = new Set(tids);
  const isSelected = tracks.map((track) => chosen.size === 0 || chosen.has(track.tid));
  if (region) return ofRequests(requestsIn(region), isSelected);
  const range = asked && widened(asked, isSelected);
  const { times, counts, merged, apportioned } = sumLines(range ?? [0, data.length], isSelected);

  /** @type {Entry[]} */
  const entries = [];
  let [hiddenIdle, unsure] = [0, 0];
  for (const { index, band, node } of data.weight === "on-cpu" ? [] : lines) {
    const [{ track, category }, time] = [band, times[index]];
    if (time === 0 || !category.isWait) continue;
    if (category.isIdle && !showsIdle) {
      hiddenIdle += time;
    } else {
      entries.push({ track, category, node, time, count: counts[index] });
      unsure += apportioned[index];
    }
  }
  // Samples of running time have no moments here, so each range gets its track's overall shares.
  const whole = range && shares.length > 0 ? sumLines([0, data.length], isSelected).times : times;
  for (const { line, node, time: all } of shares.filter((share) => times[share.line.index] > 0)) {
    const time = (all * times[line.index]) / whole[line.index];
    entries.push({ track: line.band.track, category: line.band.category, node, time, count: 0 });
    if (time < all && all < whole[line.index]) unsure += time;
  }
  const total = Math.round(entries.reduce((sum, entry) => sum + entry.time, 0));
  const isWidened = String(range) !== String(asked);
  return { range, isWidened, isSelected, entries, total, hiddenIdle, unsure, hasCounts: !range || merged === 0, requests: undefined };
}

/** All that lies on their critical paths, running or waiting. @param {import("report/region.js").Requests} requests @param {boolean[]} isSelected */
function ofRequests(requests, isSelected) {
  /** @type {Entry[]} */
  const entries = requests.sums.filter(({ track }) => isSelected[track.index]);
  const total = Math.round(entries.reduce((sum, entry) => sum + entry.time, 0));
  return { range: rangeOf(requests.region), isWidened: false, isSelected, entries, total, hiddenIdle: 0, unsure: 0, hasCounts: false, requests };
}

/** Merged time is known by the column, so a range takes in all of one. @param {Range} range @param {boolean[]} isSelected @returns {Range} */
function widened([start, end], isSelected) {
  const { width } = data.byBand;
  /** @param {number} time */
  const isMerged = (time) => bandCells.some((cell) => cell.column === Math.floor(time / width) && isSelected[cell.band.track.index]);
  return [
    isMerged(start) ? Math.floor(start / width) * width : start,
    isMerged(end) ? Math.min(data.length, Math.ceil(end / width) * width) : end,
  ];
}

/** @param {Range} range @param {boolean[]} isSelected */
function sumLines([from, until], isSelected) {
  const [times, counts, apportioned] = [0, 1, 2].map(() => new Float64Array(lines.length));
  /** @type {(line: number, start: number, end: number) => void} */
  const add = (line, start, end) => {
    const time = Math.min(end, until) - Math.max(start, from);
    if (time <= 0) return;
    times[line] += time;
    counts[line] += 1;
  };
  for (const track of tracks.filter(({ index }) => isSelected[index])) {
    for (let at = firstAfter(track, from); track.slices[at]?.start < until; at++) {
      const { start, ready, end, first, second } = track.slices[at];
      add(first.index, start, ready);
      if (second) add(second.index, ready, end);
    }
  }

  // Stacks are summed in wider columns. Of the two that the range cuts, each band's time is known.
  const [narrow, wide] = [data.byBand.width, data.byLine.width];
  const edges = [Math.floor(from / wide), Math.floor((until - 1) / wide)];
  const [inside, all] = [0, 1].map(() => new Float64Array(2 * bands.length));
  for (const { band, column, time } of bandCells) {
    const edge = edges.indexOf(Math.floor((column * narrow) / wide));
    if (edge < 0) continue;
    all[2 * band.index + edge] += time;
    if (from <= column * narrow && Math.min((column + 1) * narrow, data.length) <= until) inside[2 * band.index + edge] += time;
  }
  let merged = 0;
  for (const { line, column, time, count } of lineCells) {
    if (column < edges[0] || column > edges[1] || !isSelected[line.band.track.index]) continue;
    const place = 2 * line.band.index + edges.indexOf(column);
    const share = edges.includes(column) ? inside[place] / all[place] : 1;
    times[line.index] += share * time;
    counts[line.index] += count;
    merged += time;
    if (share < 1 && time < all[place]) apportioned[line.index] += share * time;
  }
  return { times, counts, merged, apportioned };
}
