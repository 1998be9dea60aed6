// The flame graph of the selection. A frame's callees are only worked out once it is wide enough.
import { data, lines, stackOf, tracks } from "report/data.js";
import { byId, inputById, make, onKeys, showTip } from "report/dom.js";
import { searchFor } from "report/search.js";
import { adjust, change, state } from "report/state.js";
import { duration, percent } from "report/words.js";

/**
 * @typedef {{thread: number, frames: number[], node: number, time: number}} Stack
 * @typedef {object} Box
 * @property {number} frame A thread's name is negative.
 * @property {Box | undefined} caller
 * @property {number} depth
 * @property {number} start
 * @property {number} time
 * @property {Stack[]} stacks
 * @property {Box[] | undefined} callees
 * @property {HTMLElement} [element]
 */

const ROW_PIXELS = 18;
const MIN_PIXELS = 2;
const MAX_BOXES = 1500;
const MAX_MATCHES_LISTED = 5;
const view = byId("flame");
const threadNames = [...new Set(tracks.map((track) => track.fullName))];
const threadOf = tracks.map((track) => -1 - threadNames.indexOf(track.fullName));
/** @type {WeakMap<EventTarget, Box>} */
const boxOf = new WeakMap();
let root = rootOf([]);
let cursor = root;

/** @param {Stack[]} stacks @returns {Box} */
function rootOf(stacks) {
  const time = stacks.reduce((sum, stack) => sum + stack.time, 0);
  return { frame: 0, caller: undefined, depth: 0, start: 0, time, stacks, callees: undefined };
}

/** @param {import("report/selection.js").Selection} selection */
export function setFlame({ entries }) {
  /** @type {Map<number, Stack>} */
  const stacks = new Map();
  for (const { track, node, time } of entries) {
    const thread = threadOf[track.index];
    const known = stacks.get(node * tracks.length - thread);
    if (known) known.time += time;
    else stacks.set(node * tracks.length - thread, { thread, frames: stackOf(node), node, time });
  }
  cursor = root = rootOf([...stacks.values()]);
}

/** @param {{frame: number, depth: number}} box */
const nameOf = ({ frame, depth }) => (depth === 0 ? "all" : frame < 0 ? threadNames[-1 - frame] : data.tree.frames[frame][0]);
/** @param {Box} box */
const describe = (box) => `${nameOf(box)}: ${duration(box.time)}, ${percent(box.time / root.time)}`;

/** The widest first. @param {Box} box */
function calleesOf(box) {
  if (box.callees) return box.callees;
  /** @type {Map<number, Box>} */
  const callees = new Map();
  for (const stack of box.stacks) {
    const frame = box.depth === 0 ? stack.thread : stack.frames[box.depth - 1];
    if (frame === undefined) continue;
    let callee = callees.get(frame);
    if (!callee) callees.set(frame, (callee = { frame, caller: box, depth: box.depth + 1, start: 0, time: 0, stacks: [], callees: undefined }));
    callee.time += stack.time;
    callee.stacks.push(stack);
  }
  box.callees = [...callees.values()].sort((a, b) => b.time - a.time);
  box.callees.reduce((start, callee) => (callee.start = start) + callee.time, box.start);
  return box.callees;
}

/**
 * Gives the frames down to a stack's first match, if the stack matches.
 * @param {import("report/search.js").Matcher[]} matchers
 * @returns {(thread: number, frames: number[]) => number[] | undefined}
 */
function finder(matchers) {
  const hits = matchers.map((matches) => {
    const [frames, threads] = [data.tree.frames.map(([name]) => matches(name)), threadNames.map(matches)];
    return (/** @type {number} */ frame) => (frame < 0 ? threads[-1 - frame] : frames[frame]);
  });
  return (thread, frames) => {
    const depths = hits.map((isHit) => (isHit(thread) ? 0 : frames.findIndex(isHit) + 1 || -1));
    return depths.includes(-1) ? undefined : [thread, ...frames.slice(0, Math.max(...depths))];
  };
}

/** The buttons reach matches that are too narrow to be drawn. @param {ReturnType<typeof searchFor>} search */
function drawMatches({ matchers, problem }) {
  if (matchers.length === 0) return ["matched", "matches"].forEach((id) => byId(id).replaceChildren());
  const find = finder(matchers);
  const found = root.stacks.flatMap(({ thread, frames, time }) => [find(thread, frames)].flatMap((zoom) => (zoom ? [{ zoom, time }] : [])));
  /** @param {{time: number}[]} all */
  const timeOf = (all) => all.reduce((sum, { time }) => sum + time, 0);
  const places = [...Map.groupBy(found, ({ zoom }) => String(zoom)).values()].map((all) => ({ zoom: all[0].zoom, time: timeOf(all) }));
  byId("matched").textContent = `Matched: ${duration(timeOf(found))}, ${percent(timeOf(found) / root.time)}`;
  const buttons = places.sort((a, b) => b.time - a.time).slice(0, MAX_MATCHES_LISTED).map(({ zoom, time }) => {
    return make("button", { onclick: () => change({ zoom }) }, `${nameOf({ frame: zoom[zoom.length - 1], depth: zoom.length })}: ${duration(time)}`);
  });
  byId("matches").replaceChildren(...(found.length > 0 ? ["Zoom to ", ...buttons] : problem ? [problem] : whyNothing(find)));
}

/** @param {ReturnType<typeof finder>} find */
function whyNothing(find) {
  const elsewhere = lines.filter(({ band, node }) => band.category.isWait && find(threadOf[band.track.index], stackOf(node)));
  if (!state.showsIdle && !state.region && elsewhere.some(({ band }) => band.category.isIdle)) {
    return ["It is in idle waits, which are hidden. ", make("button", { onclick: () => change({ showsIdle: true }) }, "Show idle waits")];
  }
  return [elsewhere.length > 0 ? "It is in this report, but not in what is selected." : "No wait in this report has such a frame."];
}

/** The boxes down to the one that fills the width, and as many below it as a browser draws at once. */
function shownBoxes() {
  const outer = [root];
  for (const frame of state.zoom) {
    const callee = calleesOf(outer[outer.length - 1]).find((box) => box.frame === frame);
    if (!callee) break;
    outer.push(callee);
  }
  const focus = outer[outer.length - 1];
  for (let least = (focus.time * MIN_PIXELS) / view.clientWidth; ; least *= 2) {
    const inner = [focus];
    for (let at = 0; at < inner.length && inner.length <= MAX_BOXES; at++) {
      for (const callee of calleesOf(inner[at])) if (callee.time >= least) inner.push(callee);
    }
    if (inner.length <= MAX_BOXES || least >= focus.time) return { focus, boxes: [...outer.slice(0, -1), ...inner] };
  }
}

export function drawFlame() {
  const search = searchFor(state.search);
  /** @param {string} name */
  const matches = (name) => search.matchers.some((matcher) => matcher(name));
  drawMatches(search);
  if (inputById("search").value !== state.search) inputById("search").value = state.search;
  if (root.time === 0) {
    [view.style.height, byId("frame").textContent] = ["", ""];
    return view.replaceChildren("There is no such time in the selection.");
  }
  const [{ focus, boxes }, pixels] = [shownBoxes(), view.clientWidth];
  const elements = boxes.map((box) => {
    const [left, width] = [Math.max(0, (box.start - focus.start) / focus.time), Math.min(1, box.time / focus.time)];
    const element = make("div", {}, width * pixels > 20 ? nameOf(box) : "");
    const colour = box.depth < 2 ? "#c4cad6" : data.tree.frames[box.frame][1];
    element.style.cssText = `left:${100 * left}%;width:${100 * width}%;top:${box.depth * ROW_PIXELS}px;background:${colour}`;
    element.className = box.depth > 0 && matches(nameOf(box)) ? "match" : box.depth < focus.depth ? "outer" : "";
    boxOf.set(element, box);
    return (box.element = element);
  });
  view.style.height = (boxes[boxes.length - 1].depth + 1) * ROW_PIXELS + "px";
  view.replaceChildren(...elements);
  moveTo(cursor.element?.isConnected ? cursor : focus);
}

/** @param {Box | undefined} box */
function moveTo(box) {
  if (!box?.element?.isConnected) return;
  cursor.element?.classList.remove("cursor");
  box.element.classList.add("cursor");
  byId("frame").textContent = describe((cursor = box));
}

/** @param {Box | undefined} box */
function zoomTo(box) {
  if (!box) return;
  const zoom = [];
  for (let outer = box; outer.caller; outer = outer.caller) zoom.unshift(outer.frame);
  moveTo(box);
  change({ zoom });
  cursor.element?.scrollIntoView({ block: "nearest" });
}

/** @param {number} step */
function moveAside(step) {
  const level = [...view.children].map((element) => boxOf.get(element)).filter((box) => box?.depth === cursor.depth);
  moveTo(level[level.indexOf(cursor) + step]);
}

export function listenToFlame() {
  /** @param {Event} event */
  const boxAt = ({ target }) => (target ? boxOf.get(target) : undefined);
  view.addEventListener("click", (event) => zoomTo(boxAt(event)));
  view.addEventListener("mousemove", (event) => {
    const box = boxAt(event);
    showTip(event, box && describe(box));
  });
  view.addEventListener("mouseleave", (event) => showTip(event));
  view.addEventListener("keyup", ({ key }) => key.startsWith("Arrow") && cursor.element?.scrollIntoView({ block: "nearest" }));
  onKeys(view, {
    arrowup: () => moveTo(cursor.caller),
    arrowdown: () => moveTo(calleesOf(cursor).find((box) => box.element?.isConnected)),
    arrowleft: () => moveAside(-1),
    arrowright: () => moveAside(1),
    enter: () => zoomTo(cursor),
    escape: () => zoomTo(root),
  });
  byId("reset").onclick = () => zoomTo(root);
  byId("search").oninput = () => adjust({ search: inputById("search").value });
}
