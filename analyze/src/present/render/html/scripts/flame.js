// The flame graph of the selection. A frame's callees are only worked out once it is wide enough.
import { data, frameOf, parentOf, stackOf, tracks } from "report/data.js";
import { byId, inputById, make, onKeys, showTip } from "report/dom.js";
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
const view = byId("flame");
const threadNames = [...new Set(tracks.map((track) => track.name))];
const threadOf = tracks.map((track) => -1 - threadNames.indexOf(track.name));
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

/** @param {Box} box */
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

/** A text that is part of some name stands for itself, and any other is a regular expression. @param {string} typed */
function matcher(typed) {
  const text = typed.trim().toLowerCase();
  /** @param {string} name */
  const isPart = (name) => text !== "" && name.toLowerCase().includes(text);
  const isPasted = /^\[[\w -]+\]$/.test(text) || data.tree.frames.some(([name]) => isPart(name)) || threadNames.some(isPart);
  try {
    const pattern = new RegExp(typed.trim(), "i");
    return isPasted || text === "" ? isPart : (/** @type {string} */ name) => pattern.test(name);
  } catch {
    return isPart;
  }
}

/** @param {(name: string) => boolean} matches */
function matchedTime(matches) {
  const [frames, threads] = [data.tree.frames.map(([name]) => matches(name)), threadNames.map(matches)];
  const nodes = new Uint8Array(data.tree.nodes.length / 2 + 1);
  for (let node = 1; node < nodes.length; node++) nodes[node] = nodes[parentOf(node)] || Number(frames[frameOf(node)]);
  return root.stacks.reduce((sum, { thread, node, time }) => sum + (nodes[node] || threads[-1 - thread] ? time : 0), 0);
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
  const matches = matcher(state.search);
  const time = state.search.trim() ? matchedTime(matches) : -1;
  byId("matched").textContent = time < 0 ? "" : `Matched: ${duration(time)}, ${percent(time / root.time)}`;
  if (inputById("search").value !== state.search) inputById("search").value = state.search;
  view.style.height = "";
  if (root.time === 0) return view.replaceChildren("There is no such time in the selection.");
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
