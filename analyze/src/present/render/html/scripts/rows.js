// The rows of the timeline, their labels and their legend.
import { looks } from "report/colours.js";
import { bandCells, categories, data, slices, spanGroups, tracks } from "report/data.js";
import { byId, make } from "report/dom.js";
import { resolve } from "report/picks.js";
import { state, toggleThread } from "report/state.js";
import { swatch } from "report/waterfall.js";
import { counted, duration, grouped } from "report/words.js";

/**
 * A row has either a track or a group of spans.
 * @typedef {{top: number, height: number, track?: import("report/data.js").Track, group?: import("report/data.js").SpanGroup}} Row
 * @typedef {import("report/picks.js").Picked} Picked
 */

const TRACK_PIXELS = 22;
const SPAN_PIXELS = 44;
const MAX_SPAN_ROWS = 3;
/** @type {Row[]} */
export let rows = [];

/** Its own thread, and then the others by their time on its path. @param {Picked | undefined} picked */
function tracksOn(picked) {
  return picked ? [picked.track, ...picked.steps.toSorted((a, b) => b.time - a.time).map((step) => step.track)] : [];
}

/** @param {Picked | undefined} picked */
export function layOut(picked) {
  // The rows of the path that the reader came for stay while other waits are picked.
  const [kept, onPath] = [tracksOn(resolve(state.pathOf)), new Set(tracksOn(picked))];
  const hasRow = (/** @type {import("report/data.js").Track} */ track) => {
    return onPath.has(track) || track.role === "own" || (track.role === "others" && data.tracks.otherCount > 0);
  };
  const shown = kept.length > 0 ? [...new Set([...kept, ...onPath])] : tracks.filter(hasRow);
  const wanted = [state.region?.group, Number(/^(?:span|request)-(\d+)/.exec(state.pick)?.[1])];
  const groups = spanGroups.filter(({ index }) => index < MAX_SPAN_ROWS || wanted.includes(index));
  const next = [
    ...groups.map((group, at) => ({ top: at * SPAN_PIXELS, height: SPAN_PIXELS, group, track: undefined })),
    ...shown.map((track, at) => ({ top: groups.length * SPAN_PIXELS + at * TRACK_PIXELS, height: TRACK_PIXELS, group: undefined, track })),
  ];
  if (rows.length !== next.length || next.some(({ track, group }, at) => rows[at].track !== track || rows[at].group !== group)) {
    rows = next;
    byId("labels").replaceChildren(...rows.map(label));
  }
  const chosen = new Set(state.tids);
  [...byId("labels").children].forEach((element, at) => {
    const { track } = rows[at];
    element.classList.toggle("picked", track !== undefined && track === picked?.track);
    if (element.firstChild instanceof HTMLInputElement) element.firstChild.checked = chosen.has(track?.tid ?? -1);
  });
}

/** @param {Row} row */
function label({ height, track, group }) {
  const spans = group && `${group.noun}s: ${group.name}\nup to ${duration(group.longest)}`;
  const text = spans ?? (track?.role === "others" ? counted(data.tracks.otherCount, "other thread") : (track?.label ?? ""));
  // Where there is little room, the name is cut and the tid stays. On a phone, the tid goes.
  const cut = track && track.role !== "others" ? track.name.length : text.length;
  const element = make("label", { title: text }, make("span", {}, text.slice(0, cut)), make("span", {}, text.slice(cut)));
  // The timeline's own keys select threads, so that Tab need not pass a thousand boxes.
  const box = make("input", { type: "checkbox", tabIndex: -1, onchange: () => track && toggleThread(track.tid) });
  if (track?.role === "own") element.prepend(box);
  element.style.cssText = `height:${height}px;line-height:${TRACK_PIXELS}px`;
  return element;
}

export function drawLegend() {
  const parts = slices.flatMap(({ first, second }) => (second ? [first, second] : [first]));
  const used = new Set([...parts, ...bandCells].map(({ band }) => band.category));
  data.paths.forEach(([steps]) => steps.forEach((category, at) => at % 6 === 2 && used.add(categories[category])));
  const entries = categories.filter((category) => used.has(category)).map(({ index }) => make("span", {}, looks[index].tile, looks[index].label));
  const spans = spanGroups.length > 0 ? [make("span", {}, swatch("var(--link)"), "a request or span")] : [];
  byId("legend").append(...entries, ...spans, make("span", {}, swatch("var(--text)"), "the critical path of what is picked"));

  const [waits, others] = data.longestMerged;
  const what = [waits > 0 && `waits up to ${duration(waits)}`, others > 0 && `runs and idle waits up to ${duration(others)}`].filter(Boolean);
  const partial = spanGroups.filter(({ spans, count }) => spans.length < count);
  const notes = [
    what.length > 0 && `Where a row is underlined with dots, ${what.join(" and ")} are merged into columns of ${duration(data.byBand.width)}.`,
    what.length === 0 && "Every wait on a thread's row is exact.",
    data.tracks.otherCount > 0 && `The ${grouped(data.tracks.own.length)} most active threads have a row each, and the others are merged in the last.`,
    spanGroups.length > 0 && "The longer a span, the higher it lies in its row.",
    partial.length > 0 && "Of many spans, the slowest and a sample of the rest are drawn.",
    data.lacksWaits && "Waits that the report's filters leave out are blank.",
    data.offset === null && "The axis is the time of day in UTC" + (data.stretches.length > 1 ? ", without the gaps between the recordings." : "."),
  ];
  byId("timeline-note").textContent = notes.filter(Boolean).join(" ");
}
