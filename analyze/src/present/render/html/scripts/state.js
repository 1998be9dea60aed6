// What the reader has chosen. It lives in the URL, so that Back and a pasted link work.
import { fitted } from "report/axis.js";
import { data, spanGroups, tracks } from "report/data.js";

/**
 * @typedef {import("report/axis.js").Range} Range
 * @typedef {object} State
 * @property {number[]} tids Empty for all threads.
 * @property {Range | null} range The time that is selected.
 * @property {boolean} showsIdle
 * @property {Range} view The time that is shown.
 * @property {string} pick Whose details are shown. See picks.js.
 * @property {import("report/region.js").Region | null} region The requests that are selected.
 * @property {string} pathOf The pick to whose path the timeline's rows are limited, if any.
 * @property {Record<string, number>} sorts By table: its column from 1, negative for a descending order.
 * @property {string} search
 * @property {number[]} zoom The frames down to the flame graph's widest.
 */

/** Browsers refuse to change the URL at every turn of a wheel. */
const URL_PAUSE_MS = 400;
// Who filters by reason has said whether idle waits are wanted.
const SHOWS_IDLE_AT_FIRST = data.hasReasons && !data.lacksIdle;

/** @returns {State} */
function fromUrl() {
  const fields = new URLSearchParams(location.hash.slice(1));
  /** @param {string} name */
  const numbers = (name) => (fields.get(name)?.match(/-?\d+/g) ?? []).map(Number);
  /** @param {string} name @returns {Range | null} */
  const range = (name) => {
    const [start, end] = numbers(name).map((time) => Math.max(0, Math.min(time, data.length)));
    return start < end ? [start, end] : null;
  };
  const [from, until] = range("view") ?? [0, data.length];
  const [group, first, last, low, high] = numbers("requests");
  const known = new Set(tracks.filter((track) => track.role === "own").map((track) => track.tid));
  return {
    tids: numbers("tids").filter((tid) => known.has(tid)),
    range: range("time"),
    showsIdle: fields.has("idle") ? fields.get("idle") === "1" && !data.lacksIdle : SHOWS_IDLE_AT_FIRST,
    view: fitted(from, until - from),
    pick: fields.get("pick") ?? "",
    region: spanGroups[group] && first <= last && low <= high ? { group, first, last, low, high } : null,
    pathOf: fields.get("path") ?? "",
    sorts: Object.fromEntries([...(fields.get("sort") ?? "").matchAll(/([a-z_-]+)\.(-?\d+)/g)].map(([, name, column]) => [name, Number(column)])),
    search: fields.get("search") ?? "",
    zoom: numbers("zoom"),
  };
}

export let state = fromUrl();
/** @type {() => void} */
let listener = () => {};
let pendingUrl = 0;

/** @param {Partial<State>} changes */
export function urlWith(changes) {
  const { tids, range, showsIdle, view, pick, region, pathOf, sorts, search, zoom } = { ...state, ...changes };
  const fields = {
    tids: tids.join("_"),
    time: range?.join("_") ?? "",
    idle: showsIdle === SHOWS_IDLE_AT_FIRST ? "" : String(Number(showsIdle)),
    view: view[1] - view[0] < data.length ? view.join("_") : "",
    pick,
    requests: region ? [region.group, region.first, region.last, region.low, region.high].join("_") : "",
    path: pathOf,
    sort: Object.entries(sorts).map((sort) => sort.join(".")).join("*"),
    search,
    zoom: zoom.join("_"),
  };
  return "#" + new URLSearchParams(Object.entries(fields).filter(([, value]) => value));
}

function storeUrl() {
  clearTimeout(pendingUrl);
  if (pendingUrl) history.replaceState(null, "", urlWith({}));
  pendingUrl = 0;
}

/** Back then returns to where the page is scrolled now. */
export function markPlace() {
  storeUrl();
  history.pushState(null, "", urlWith({}));
}

/** A step that Back undoes. @param {Partial<State>} changes */
export function change(changes) {
  if (urlWith(changes) === urlWith({})) return;
  storeUrl();
  history.pushState(null, "", urlWith(changes));
  state = { ...state, ...changes };
  listener();
}

/** One of many small moves, which Back undoes together. @param {Partial<State>} changes */
export function adjust(changes) {
  if (!pendingUrl) history.pushState(null, "", urlWith(changes));
  clearTimeout(pendingUrl);
  pendingUrl = window.setTimeout(storeUrl, URL_PAUSE_MS);
  state = { ...state, ...changes };
  listener();
}

/** @param {number} tid */
export function toggleThread(tid) {
  change({ tids: state.tids.includes(tid) ? state.tids.filter((other) => other !== tid) : [...state.tids, tid] });
}

/** @param {() => void} draw It runs now, and after each change. */
export function follow(draw) {
  listener = draw;
  addEventListener("popstate", () => {
    clearTimeout(pendingUrl);
    [pendingUrl, state] = [0, fromUrl()];
    draw();
  });
  draw();
}
