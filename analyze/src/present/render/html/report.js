// Names from the trace only ever go into textContent and fillText.
"use strict";
/** @param {string} id */
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

/** @param {number} nanos */
function duration(nanos) {
  /** @type {[number, string][]} */
  const units = [[1e9, "s"], [1e6, "ms"], [1e3, "us"]];
  const [unit, name] = units.find(([unit]) => nanos >= unit) || [1, "ns"];
  const value = nanos / unit;
  return (value < 999.5 ? value.toPrecision(3) : value.toFixed(0)) + name;
}

/** @param {number} share */
const percent = (share) => (100 * share).toFixed(1) + "%";

/** @param {MouseEvent} event @param {string} [text] */
function showTip(event, text) {
  const tip = byId("tip");
  tip.hidden = !text;
  tip.textContent = text || "";
  tip.style.left = Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)) + "px";
  tip.style.top = Math.min(event.clientY + 18, innerHeight - tip.offsetHeight - 4) + "px";
}

/** @param {HTMLTableElement} table */
function makeSortable(table) {
  table.tHead.addEventListener("click", ({ target }) => {
    if (!(target instanceof HTMLTableCellElement)) return;
    const isNumeric = target.className === "n";
    const sorted = target.getAttribute("aria-sort");
    const descends = sorted ? sorted === "ascending" : isNumeric;
    for (const heading of table.tHead.rows[0].cells) heading.removeAttribute("aria-sort");
    target.setAttribute("aria-sort", descends ? "descending" : "ascending");
    /** @param {HTMLTableRowElement} row */
    const cell = (row) => row.cells[target.cellIndex];
    /** @type {(a: HTMLTableRowElement, b: HTMLTableRowElement) => number} */
    const compare = isNumeric
      ? (a, b) => Number(cell(a).dataset.value ?? -1) - Number(cell(b).dataset.value ?? -1)
      : (a, b) => cell(a).textContent.localeCompare(cell(b).textContent);
    const body = table.tBodies[0];
    body.append(...[...body.rows].sort((a, b) => (descends ? compare(b, a) : compare(a, b))));
  });
}

/** @typedef {{depth: number, start: number, time: number, name: string, colour: string}} Frame */

/** @param {{names: [string, string][], boxes: number[][]}} graph */
function flameGraph({ names, boxes }) {
  const ROW = 18;
  const view = byId("flame");
  // Each box follows its caller.
  const frames = boxes.map(([depth, start, time, name]) => ({ depth, start, time, name: names[name][0], colour: names[name][1] }));
  if (frames.length === 0) return view.replaceChildren("There is no such time to draw.");
  const all = frames[0];
  let focus = all;
  /** @type {(frame: Frame) => boolean} */
  let matches = () => false;
  /** @type {WeakMap<EventTarget, Frame>} */
  const frameOf = new WeakMap();

  function draw() {
    const elements = [];
    let deepest = 0;
    const width = view.clientWidth;
    for (const frame of frames) {
      const left = Math.max(0, (frame.start - focus.start) / focus.time);
      const right = Math.min(1, (frame.start + frame.time - focus.start) / focus.time);
      if ((right - left) * width < 0.5) continue;
      const element = document.createElement("div");
      element.style.cssText = `left:${100 * left}%;width:${100 * (right - left)}%;top:${frame.depth * ROW}px;background:${frame.colour}`;
      element.style.opacity = frame.depth < focus.depth ? "0.5" : "1";
      if ((right - left) * width > 20) element.textContent = frame.name;
      if (matches(frame)) element.className = "match";
      frameOf.set(element, frame);
      elements.push(element);
      deepest = Math.max(deepest, frame.depth);
    }
    view.style.height = (deepest + 1) * ROW + "px";
    view.replaceChildren();
    for (const element of elements) view.append(element);
  }

  /** @param {string} text */
  function search(text) {
    /** @type {(name: string) => boolean} */
    let test = (name) => name.includes(text);
    try {
      const pattern = new RegExp(text, "i");
      test = (name) => pattern.test(name);
    } catch {
      // Half of a pattern is searched for as it stands.
    }
    matches = (frame) => text !== "" && frame !== all && test(frame.name);
    let [time, end] = [0, 0];
    for (const frame of frames) {
      if (frame.start >= end && matches(frame)) [time, end] = [time + frame.time, frame.start + frame.time];
    }
    byId("matched").textContent = text ? `Matched: ${duration(time)}, ${percent(time / all.time)}` : "";
    draw();
  }

  /** @param {Frame} [frame] */
  const zoom = (frame) => {
    focus = frame || focus;
    draw();
  };
  view.addEventListener("click", (event) => zoom(frameOf.get(event.target)));
  view.addEventListener("mousemove", (event) => {
    const frame = frameOf.get(event.target);
    showTip(event, frame && `${frame.name}\n${duration(frame.time)}, ${percent(frame.time / all.time)}`);
  });
  view.addEventListener("mouseleave", (event) => showTip(event));
  byId("reset").addEventListener("click", () => zoom(all));
  const field = /** @type {HTMLInputElement} */ (byId("search"));
  field.addEventListener("input", () => search(field.value));
  addEventListener("resize", draw);
  draw();
}

const COLOURS = new Map(Object.entries({
  running: "#4caf6e", cpu: "#ebc846", lock: "#d9423a", condition: "#9db8e0", disk: "#f08a24", network: "#2a6fd6",
  pipe: "#35b5c4", poll: "#c3b1e6", sleep: "#8a94a8", child: "#b99877", "page-fault": "#c2409a", memory: "#7b3fb0",
  stopped: "#6b4226", idle: "#e9ecf1", other: "#a3a847", "no stack": "#cfd3da", lost: "#16181d",
}));

/**
 * @param {{categories: string[], threads: [string, number[][]][], columns: number, start: number,
 *   step: number, note: string}} timeline
 */
function timeline({ categories, threads, columns, start, step, note }) {
  const [ROW, LABELS, AXIS] = [18, 210, 20];
  const canvas = /** @type {HTMLCanvasElement} */ (byId("timeline"));
  const colours = categories.map((name) => {
    const reason = name.replace(/ \(estimated\)$/, "");
    const colour = COLOURS.get(reason) || `hsl(${categories.indexOf(reason) * 67} 55% 55%)`;
    return reason === name ? colour : `color-mix(in srgb, ${colour} 55%, white)`;
  });
  // A thread's columns are lists of a category and its share in thousandths, by turns.
  /** @param {number[]} column */
  const pairs = (column) => Array.from({ length: column.length / 2 }, (_, at) => [column[2 * at], column[2 * at + 1] / 1000]);
  const used = new Set(threads.flatMap(([, own]) => own.flatMap((column) => pairs(column).map(([category]) => category))));
  for (const category of [...used].sort((a, b) => a - b)) {
    const [entry, swatch] = [document.createElement("span"), document.createElement("i")];
    swatch.style.background = colours[category];
    entry.append(swatch, categories[category] === "cpu" ? "waiting for a CPU" : categories[category]);
    byId("legend").append(entry, " ");
  }
  byId("timeline-note").textContent = note;

  function draw() {
    const [width, height] = [canvas.clientWidth, AXIS + threads.length * ROW];
    canvas.style.height = height + "px";
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "12px system-ui, sans-serif";
    /** @param {number} column */
    const x = (column) => Math.round(LABELS + ((width - LABELS) * column) / columns);
    threads.forEach(([name, own], row) => {
      const top = AXIS + row * ROW;
      pen.fillStyle = "#1d2330";
      pen.fillText(name, 0, top + 12, LABELS - 8);
      own.forEach((column, at) => {
        let y = top;
        for (const [category, share] of pairs(column)) {
          pen.fillStyle = colours[category];
          pen.fillRect(x(at), y, x(at + 1) - x(at), share * (ROW - 3));
          y += share * (ROW - 3);
        }
      });
    });
    pen.fillStyle = "#5a6478";
    for (let tick = 0; tick < 10; tick++) {
      const [column, time] = [(columns * tick) / 10, start + (step * columns * tick) / 10];
      pen.fillRect(x(column), 2, 1, AXIS - 4);
      pen.fillText(time ? duration(time) : "0", x(column) + 4, 12);
    }
  }

  canvas.addEventListener("mousemove", (event) => {
    const thread = threads[Math.floor((event.offsetY - AXIS) / ROW)];
    const at = Math.floor(((event.offsetX - LABELS) / (canvas.clientWidth - LABELS)) * columns);
    if (!thread || !thread[1][at]) return showTip(event);
    /** @param {number} column */
    const seconds = (column) => ((start + column * step) / 1e9).toFixed(6);
    const shares = pairs(thread[1][at]).map(([category, share]) => `${percent(share)} ${categories[category]}`);
    showTip(event, [thread[0], `--from ${seconds(at)} --until ${seconds(at + 1)}`, ...shares].join("\n"));
  });
  canvas.addEventListener("mouseleave", (event) => showTip(event));
  addEventListener("resize", draw);
  draw();
}

document.querySelectorAll("table.sortable").forEach(makeSortable);
flameGraph(data.flame);
timeline(data.timeline);
