// What the pointer, the keys and the buttons do in the timeline.
import { around, fitted, timeText } from "report/axis.js";
import { data, firstAfter } from "report/data.js";
import { byId, inputById, onKeys, showTip } from "report/dom.js";
import { canvas, spanY } from "report/paint.js";
import { resolve } from "report/picks.js";
import { rows } from "report/rows.js";
import { threadsCalled } from "report/search.js";
import { adjust, change, state, toggleThread } from "report/state.js";

/**
 * @typedef {import("report/axis.js").Range} Range
 * @typedef {import("report/rows.js").Row} Row
 * @typedef {{pick: string, start: number, end: number}} Target
 */

const REACH_PIXELS = 4;
const scroller = byId("rows");
const length = () => state.view[1] - state.view[0];
const middle = () => state.view[0] + length() / 2;

/** @param {number} factor @param {number} anchor the time that stays where it is */
function zoom(factor, anchor) {
  adjust({ view: fitted(anchor - (anchor - state.view[0]) * factor, length() * factor) });
}

/** Towards what is picked, if that is in sight. @param {number} factor */
function zoomByKey(factor) {
  const picked = resolve(state.pick);
  const centre = picked ? (picked.start + picked.end) / 2 : NaN;
  zoom(factor, state.view[0] <= centre && centre <= state.view[1] ? centre : middle());
}

/** @param {number} share of the view */
const pan = (share) => adjust({ view: fitted(state.view[0] + share * length(), length()) });

/** @param {import("report/data.js").Slice} slice */
const isPickable = ({ first: { band }, second }) => band.category.name !== "[on CPU]" && (state.showsIdle || !band.category.isIdle || !!second);

/** In time order. @param {Row} row @returns {Target[]} */
function targetsOf({ track, group }) {
  if (group) {
    const spans = group.spans.map(({ start, end }, index) => ({ pick: `span-${group.index}-${index}`, start, end }));
    return spans.sort((a, b) => a.start - b.start);
  }
  const waits = track?.slices.filter((slice) => isPickable(slice) && (state.showsIdle || !slice.first.band.category.isIdle)) ?? [];
  const [columns, { width }] = [[...new Set(track?.cells.map((cell) => cell.column))].sort((a, b) => a - b), data.byBand];
  if (waits.length > 0) return waits.map(({ index, start, end }) => ({ pick: `wait-${index}`, start, end }));
  return columns.map((column) => ({ pick: `merged-${track?.index}-${column}`, start: column * width, end: (column + 1) * width }));
}

/** @type {(target: {start: number, end: number}, time: number) => number} */
const distance = ({ start, end }, time) => Math.max(0, start - time, time - end);

/** @type {<Item>(items: Item[], cost: (item: Item) => number) => Item | undefined} */
const least = (items, cost) => items.reduce((best, item) => (cost(item) < cost(best) ? item : best), items[0]);

/** @param {MouseEvent} event */
const timeAt = ({ clientX }) => state.view[0] + ((clientX - canvas.getBoundingClientRect().left) / canvas.clientWidth) * length();

/** @param {MouseEvent} event */
function pickAt(event) {
  const [time, y, pixel] = [timeAt(event), event.offsetY + scroller.scrollTop, length() / canvas.clientWidth];
  const row = rows.find(({ top, height }) => top <= y && y < top + height);
  if (row?.group) {
    /** @param {Target} span */
    const pixels = (span) => Math.hypot(distance(span, time) / pixel, spanY(row, span) - y);
    const nearest = least(targetsOf(row), pixels);
    return nearest && pixels(nearest) <= 4 * REACH_PIXELS ? nearest.pick : "";
  } else if (!row?.track) {
    return "";
  }
  const [at, column] = [firstAfter(row.track, time), Math.floor(time / data.byBand.width)];
  const near = row.track.slices.slice(Math.max(0, at - 2), at + 3).filter(isPickable);
  const nearest = least(near, (slice) => distance(state.showsIdle || !slice.first.band.category.isIdle ? slice : { ...slice, start: slice.ready }, time));
  if (nearest && distance(nearest, time) <= REACH_PIXELS * pixel) return `wait-${nearest.index}`;
  return row.track.cells.some((cell) => cell.column === column) ? `merged-${row.track.index}-${column}` : "";
}

function pickedRow() {
  const [kind, group] = state.pick.split("-");
  const track = resolve(state.pick)?.track;
  return rows.findIndex((row) => (kind === "span" ? row.group?.index === Number(group) : track && row.track === track));
}

/** Brings the row of what is picked into sight, and with it that of its longest step. */
export function scrollToPick() {
  const cause = least(resolve(state.pick)?.steps ?? [], (step) => -step.time)?.track;
  for (const row of [rows.find(({ track }) => track && track === cause), rows[pickedRow()]]) {
    if (row) scroller.scrollTop = Math.max(row.top + row.height - scroller.clientHeight, Math.min(scroller.scrollTop, row.top));
  }
}

/** @param {Target | undefined} target */
function moveTo(target) {
  if (!target) return;
  const isInSight = target.end > state.view[0] && target.start < state.view[1];
  adjust({ pick: target.pick, view: isInSight ? state.view : fitted(target.start - length() / 2, length()) });
}

/** To the next row that has something to pick. @param {1 | -1} step */
function moveAcross(step) {
  const picked = resolve(state.pick);
  const time = picked ? (picked.start + picked.end) / 2 : middle();
  for (let at = picked ? pickedRow() + step : 0; rows[at]; at += picked ? step : 1) {
    const target = least(targetsOf(rows[at]), (other) => distance(other, time));
    if (target) return moveTo(target);
  }
}

/** @param {1 | -1} step */
function moveAlong(step) {
  const [picked, row] = [resolve(state.pick), rows[pickedRow()]];
  if (!picked || !row) return moveAcross(1);
  const targets = targetsOf(row);
  moveTo(step > 0 ? targets.find(({ start }) => start > picked.start) : targets.findLast(({ start }) => start < picked.start));
}

/** @param {string} typed */
const tidsCalled = (typed) => (typed.trim() ? [...new Set(threadsCalled(typed).filter(({ role }) => role === "own").map(({ tid }) => tid))] : []);

/** @param {string} typed */
function selectThreads(typed) {
  const [field, tids] = [inputById("thread-search"), tidsCalled(typed)];
  field.setCustomValidity(tids.length > 0 || !typed.trim() ? "" : "No thread of the timeline has this name or tid.");
  if (field.reportValidity()) change({ tids });
}

/** Empties the field once it no longer says what is selected. */
export function refreshThreadSearch() {
  const field = inputById("thread-search");
  if (String(tidsCalled(field.value)) !== String(state.tids)) field.value = "";
  field.setCustomValidity("");
}

/** @param {(range: Range) => void} preview shows a range while it is dragged */
function listenToPointer(preview) {
  /** @type {{x: number, time: number, hasMoved: boolean} | undefined} */
  let drag;
  /** @type {(event: MouseEvent, from: number) => Range} */
  const dragged = (event, from) => {
    const [one, other] = [from, timeAt(event)].map((time) => Math.round(Math.max(0, Math.min(time, data.length))));
    return [Math.min(one, other), Math.max(one, other)];
  };
  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    drag = { x: event.clientX, time: timeAt(event), hasMoved: false };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!drag) return showTip(event, hoverText(event));
    drag.hasMoved ||= Math.abs(event.clientX - drag.x) > REACH_PIXELS;
    showTip(event);
    if (drag.hasMoved && event.shiftKey) pan((drag.time - timeAt(event)) / length());
    else if (drag.hasMoved) preview(dragged(event, drag.time));
  };
  canvas.onpointerup = (event) => {
    const [start, end] = drag?.hasMoved && !event.shiftKey ? dragged(event, drag.time) : [0, 0];
    if (start < end) change({ range: [start, end], region: null });
    else if (drag && !drag.hasMoved) change({ pick: pickAt(event) });
    drag = undefined;
  };
  canvas.onpointercancel = () => (drag = undefined);
  canvas.onpointerleave = (event) => showTip(event);
  canvas.ondblclick = (event) => zoom(1 / 4, timeAt(event));
  /** @param {WheelEvent} event */
  const onWheel = (event) => {
    if (event.ctrlKey || event.metaKey) zoom(2 ** Math.max(-1, Math.min(event.deltaY / 120, 1)), timeAt(event));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / canvas.clientWidth);
    else return;
    event.preventDefault();
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
}

/** @param {MouseEvent} event */
function hoverText(event) {
  const picked = resolve(pickAt(event));
  return picked ? [picked.title, ...picked.facts.map((fact) => fact.join(": "))].join("\n") : timeText(Math.max(0, timeAt(event)));
}

/** @param {(range: Range) => void} preview */
export function listenToTimeline(preview) {
  listenToPointer(preview);
  /** @type {(use: (picked: import("report/picks.js").Picked) => void) => () => void} */
  const withPicked = (use) => () => [resolve(state.pick)].forEach((picked) => picked && use(picked));
  const [zoomIn, zoomOut, earlier, later] = [() => zoomByKey(1 / 2), () => zoomByKey(2), () => pan(-1 / 4), () => pan(1 / 4)];
  const [showAll, selectView] = [() => change({ view: [0, data.length] }), () => change({ range: state.view, region: null })];
  const buttons = { "zoom-in": zoomIn, "zoom-out": zoomOut, "pan-left": earlier, "pan-right": later, "zoom-all": showAll, "select-view": selectView };
  Object.entries(buttons).forEach(([id, action]) => (byId(id).onclick = action));
  onKeys(scroller, {
    w: zoomIn, "+": zoomIn, "=": zoomIn, s: zoomOut, "-": zoomOut, a: earlier, d: later, 0: showAll, enter: selectView,
    f: withPicked((picked) => change({ view: around(picked) })),
    " ": withPicked(({ track }) => track.role === "own" && toggleThread(track.tid)),
    escape: () => change(state.pick ? { pick: "" } : { range: null, region: null, tids: [] }),
    arrowleft: () => moveAlong(-1),
    arrowright: () => moveAlong(1),
    arrowup: () => moveAcross(-1),
    arrowdown: () => moveAcross(1),
  });
  inputById("show-idle").disabled = data.lacksIdle;
  byId("show-idle").onchange = () => change({ showsIdle: inputById("show-idle").checked });
  byId("only-path").onchange = () => change({ pathOf: inputById("only-path").checked ? state.pick : "" });
  byId("thread-search").onchange = () => selectThreads(inputById("thread-search").value);
  byId("thread-search").oninput = () => inputById("thread-search").setCustomValidity("");
}
