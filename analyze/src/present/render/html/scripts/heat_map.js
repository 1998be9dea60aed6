// Each service's latency over time, and how a region of it is selected.
import { ticks, timeText } from "report/axis.js";
import { themed } from "report/colours.js";
import { binStart, data, spanGroups } from "report/data.js";
import { byId, make, onKeys, showTip } from "report/dom.js";
import { LAST_COLUMN, lengthsText, rangeOf, slowestOf, wholeOf, withBeginnings } from "report/region.js";
import { adjust, change, state } from "report/state.js";
import { counted, duration } from "report/words.js";

/** @typedef {import("report/region.js").Region} Region */

const [LEFT_PIXELS, BOTTOM_PIXELS, LABEL_PIXELS] = [52, 16, 18];
const MIN_BINS = 10;

/** @param {Region | null} region */
const select = (region) => change({ region, range: null });

class HeatMap {
  /** @param {import("report/data.js").SpanGroup} group */
  constructor(group) {
    const { low, high } = wholeOf(group);
    this.group = group;
    this.top = high + 1;
    this.bottom = Math.max(2, Math.min(low - 1, this.top - MIN_BINS));
    this.counts = new Map([...Map.groupBy(group.cells, (cell) => `${cell.last} ${cell.bin}`)].map(([key, cells]) => [key, cells.reduce((sum, cell) => sum + cell.count, 0)]));
    this.canvas = make("canvas", { tabIndex: 0, role: "application", ariaLabel: `Latency of ${group.name} over time` });
    this.canvas.setAttribute("aria-describedby", "heat-keys");
    this.listenToPointer();
    this.listenToKeys();
  }

  element() {
    const { name, noun, count, p50, p99 } = this.group;
    const slowest = make("button", { onclick: () => select(slowestOf(this.group)) }, "Select the slowest");
    const caption = make("figcaption", {}, make("b", {}, name), ` ${counted(count, noun)}, median ${duration(p50)}, p99 ${duration(p99)} `, slowest);
    return make("figure", {}, caption, this.canvas);
  }

  cellSize() {
    const width = ((this.canvas.clientWidth - LEFT_PIXELS) * data.heatWidth) / data.length;
    return [width, (this.canvas.clientHeight - BOTTOM_PIXELS) / (this.top - this.bottom + 1)];
  }

  /** @param {Region | null} region */
  paint(region) {
    const { clientWidth, clientHeight } = this.canvas;
    [this.canvas.width, this.canvas.height] = [clientWidth * devicePixelRatio, clientHeight * devicePixelRatio];
    const pen = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
    const [[width, height], most] = [this.cellSize(), Math.max(...this.counts.values())];
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.fillStyle = themed("--panel");
    pen.fillRect(LEFT_PIXELS, 0, clientWidth, clientHeight - BOTTOM_PIXELS);
    pen.fillStyle = themed("--link");
    for (const [key, count] of this.counts) {
      const [column, bin] = key.split(" ").map(Number);
      // One slow request among a million must still be seen.
      pen.globalAlpha = 0.35 + (0.65 * Math.log(count)) / Math.log(most + 1);
      pen.fillRect(LEFT_PIXELS + column * width, (this.top - bin) * height, width - 0.3, height - 0.3);
    }
    [pen.globalAlpha, pen.fillStyle, pen.font] = [1, themed("--faint"), "11px system-ui, sans-serif"];
    for (const { x, text } of ticks([0, data.length], clientWidth - LEFT_PIXELS)) pen.fillText("|" + text, LEFT_PIXELS + x - 1, clientHeight - 3);
    pen.textAlign = "right";
    for (let bin = this.bottom; (this.top - bin + 1) * height > 10; bin += Math.ceil(LABEL_PIXELS / height)) {
      pen.fillText(duration(binStart(bin)), LEFT_PIXELS - 4, (this.top - bin + 1) * height);
    }
    if (region?.group !== this.group.index) return;
    const { first, last, low, high } = region;
    [pen.strokeStyle, pen.lineWidth] = [themed("--text"), 2];
    pen.strokeRect(LEFT_PIXELS + first * width, (this.top - high) * height, (last - first + 1) * width - 1, (high - low + 1) * height);
  }

  /** The one cell under the pointer. @param {MouseEvent} event @returns {Region} */
  cellAt({ offsetX, offsetY }) {
    const [width, height] = this.cellSize();
    const column = Math.max(0, Math.min(Math.floor((offsetX - LEFT_PIXELS) / width), LAST_COLUMN));
    const bin = Math.max(this.bottom, Math.min(this.top - Math.floor(offsetY / height), this.top));
    return { group: this.group.index, first: column, last: column, low: bin, high: bin };
  }

  listenToPointer() {
    /** @type {Region | undefined} */
    let origin;
    /** @type {(one: Region, other: Region) => Region} */
    const around = (one, other) => {
      const [first, low] = [Math.min(one.first, other.first), Math.min(one.low, other.low)];
      return { group: one.group, first, last: Math.max(one.last, other.last), low, high: Math.max(one.high, other.high) };
    };
    this.canvas.onpointerdown = (event) => {
      if (event.button !== 0) return;
      origin = this.cellAt(event);
      this.canvas.setPointerCapture(event.pointerId);
    };
    this.canvas.onpointermove = (event) => {
      const cell = this.cellAt(event);
      const count = counted(this.counts.get(`${cell.last} ${cell.low}`) ?? 0, this.group.noun);
      showTip(event, origin ? undefined : `${count} of ${lengthsText(cell)} ended after ${timeText(rangeOf(cell)[0], 3)}`);
      if (origin) this.paint(around(origin, cell));
    };
    this.canvas.onpointerup = (event) => {
      if (origin) select(withBeginnings(around(origin, this.cellAt(event))));
      origin = undefined;
      this.paint(state.region);
    };
    this.canvas.onpointercancel = () => (origin = undefined);
    this.canvas.onpointerleave = (event) => showTip(event);
  }

  listenToKeys() {
    const current = () => (state.region?.group === this.group.index ? state.region : wholeOf(this.group));
    /** @type {(plain: "first" | "low", shifted: "last" | "high", step: number) => (event: KeyboardEvent) => void} */
    const move = (plain, shifted, step) => (event) => {
      const edge = event.shiftKey ? shifted : plain;
      const region = { ...current(), [edge]: current()[edge] + step };
      const { first, last, low, high } = region;
      if (0 <= first && first <= last && last <= LAST_COLUMN && this.bottom <= low && low <= high && high <= this.top) adjust({ region, range: null });
    };
    onKeys(this.canvas, {
      arrowup: move("low", "high", 1),
      arrowdown: move("low", "high", -1),
      arrowright: move("first", "last", 1),
      arrowleft: move("first", "last", -1),
      enter: () => select(current()),
      escape: () => select(null),
    });
  }
}

const maps = spanGroups.map((group) => new HeatMap(group));
byId("heat-maps").append(...maps.map((map) => map.element()));

export const paintHeatMaps = () => maps.forEach((map) => map.paint(state.region));
