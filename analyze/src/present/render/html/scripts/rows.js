// The rows of the timeline, their labels and their legend.
import { looks } from "report/colours.js";
import { bandCells, categories, data, slices, spanGroups, tracks } from "report/data.js";
import { byId, make } from "report/dom.js";
import { state, toggleThread } from "report/state.js";
import { counted, duration, grouped } from "report/words.js";

/**
 * A row has either a track or a group of spans.
 * @typedef {{top: number, height: number, track?: import("report/data.js").Track, group?: import("report/data.js").SpanGroup}} Row
 * @typedef {import("report/picks.js").Picked} Picked
 */

const TRACK_PIXELS = 22;
const SPAN_PIXELS = 44;
/** @type {Row[]} */
export let rows = [];

/** @param {Picked | undefined} picked */
export function layOut(picked) {
  const onPath = new Set(picked && [picked.track, ...picked.steps.map((step) => step.track)]);
  const hasRow = (/** @type {import("report/data.js").Track} */ track) => {
    if (onPath.has(track) || (state.onlyPath && picked)) return onPath.has(track);
    return track.role === "own" || (track.role === "others" && data.tracks.otherCount > 0);
  };
  const shown = tracks.filter(hasRow);
  if (rows.length !== spanGroups.length + shown.length || shown.some((track, at) => rows[spanGroups.length + at].track !== track)) {
    const spansHeight = spanGroups.length * SPAN_PIXELS;
    rows = [
      ...spanGroups.map((group, at) => ({ top: at * SPAN_PIXELS, height: SPAN_PIXELS, group })),
      ...shown.map((track, at) => ({ top: spansHeight + at * TRACK_PIXELS, height: TRACK_PIXELS, track })),
    ];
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
  const spans = group && `spans: ${group.name}\nup to ${duration(group.longest)}`;
  const text = spans ?? (track?.role === "others" ? counted(data.tracks.otherCount, "other thread") : (track?.label ?? ""));
  // Where there is no room, the name is cut and the tid stays.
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
  const entries = categories.filter((category) => used.has(category)).map(({ index }) => make("span", {}, looks[index].tile, looks[index].label));
  byId("legend").append(...entries);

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
