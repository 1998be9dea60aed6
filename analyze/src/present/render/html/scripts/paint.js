// Paints the rows of the timeline that are in sight.
import { ticks } from "report/axis.js";
import { looks, themed } from "report/colours.js";
import { categories, data, firstAfter } from "report/data.js";
import { byId, make } from "report/dom.js";
import { holds } from "report/region.js";
import { rows } from "report/rows.js";
import { state } from "report/state.js";

/**
 * @typedef {import("report/rows.js").Row} Row
 * @typedef {import("report/picks.js").Picked} Picked
 */

/** Narrower slices share a bar of this width, in proportion to their times. */
const BIN_PIXELS = 3;
const MARGIN_PIXELS = 3;
export const canvas = /** @type {HTMLCanvasElement} */ (byId("timeline"));
const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
const fills = looks.map(({ isPlain, colour, tile }) => (isPlain ? colour : (pen.createPattern(tile, "repeat") ?? colour)));
let width = 1;

/** Far outside the canvas, coordinates lose their precision. @param {number} time */
const xAt = (time) => Math.max(-9, Math.min(width + 9, ((time - state.view[0]) / (state.view[1] - state.view[0])) * width));

/** @param {Row} row @param {{start: number, end: number}} span */
export function spanY({ top, height, group }, { start, end }) {
  return top + MARGIN_PIXELS + (height - 3 * MARGIN_PIXELS) * (1 - Math.sqrt((end - start) / (group?.longest ?? 1)));
}

/** @param {Picked | undefined} picked @param {boolean[]} isSelected @param {import("report/axis.js").Range | null} range */
export function paint(picked, isSelected, range) {
  const { scrollTop, clientHeight } = byId("rows");
  const height = Math.min(clientHeight, rows.reduce((sum, row) => sum + row.height, 0));
  width = canvas.clientWidth;
  canvas.style.height = height + "px";
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.translate(0, -scrollTop);
  const [text, page, link] = ["--text", "--page", "--link"].map(themed);
  for (const row of rows.filter(({ top, height: own }) => top + own > scrollTop && top < scrollTop + height)) {
    pen.globalAlpha = !row.track || isSelected[row.track.index] ? 1 : 0.3;
    if (row.track) paintTrack(row, row.track, text);
    pen.fillStyle = link;
    for (const span of row.group?.spans.filter(({ start, end }) => end > state.view[0] && start < state.view[1]) ?? []) {
      pen.globalAlpha = !state.region || (state.region.group === row.group?.index && holds(state.region, span)) ? 1 : 0.2;
      pen.fillRect(xAt(span.start), spanY(row, span), Math.max(2, xAt(span.end) - xAt(span.start)), 3);
    }
  }
  pen.globalAlpha = 0.6;
  pen.fillStyle = page;
  if (range) [[-9, xAt(range[0])], [xAt(range[1]), width + 9]].forEach(([left, right]) => pen.fillRect(left, scrollTop, right - left, height));
  pen.globalAlpha = 1;
  pen.fillStyle = link;
  range?.forEach((edge) => pen.fillRect(xAt(edge) - 1, scrollTop, 2, height));
  if (picked) paintPath(picked, text, page);
  const labels = ticks(state.view, width).map(({ x, text: label }) => {
    const element = make("span", {}, label);
    element.style.left = x + "px";
    return element;
  });
  byId("axis").replaceChildren(...labels);
}

/** @param {Row} row @param {import("report/data.js").Track} track @param {string} ink */
function paintTrack(row, track, ink) {
  const [top, height, count] = [row.top + MARGIN_PIXELS, row.height - 2 * MARGIN_PIXELS, Math.ceil(width / BIN_PIXELS)];
  const [bins, isMerged] = [new Float32Array(count * categories.length), new Uint8Array(count)];
  /** @type {(category: number, left: number, right: number, density: number) => void} */
  const spread = (category, left, right, density) => {
    for (let bin = Math.max(0, Math.floor(left / BIN_PIXELS)); bin < count && bin * BIN_PIXELS < right; bin++) {
      const overlap = Math.min(right, (bin + 1) * BIN_PIXELS) - Math.max(left, bin * BIN_PIXELS);
      bins[bin * categories.length + category] += (density * overlap) / BIN_PIXELS;
    }
  };
  const step = data.byBand.width;
  for (const { band, column, time } of track.cells) {
    const end = Math.min(data.length, (column + 1) * step);
    const [left, right] = [xAt(column * step), xAt(end)];
    spread(band.category.index, left, right, time / (end - column * step));
    isMerged.fill(1, Math.max(0, left / BIN_PIXELS), Math.max(0, Math.ceil(right / BIN_PIXELS)));
  }
  /** @type {[category: number, left: number, right: number][]} */
  const wide = [];
  /** @type {(category: number, left: number, right: number) => void} */
  const add = (category, left, right) => (right - left >= BIN_PIXELS ? void wide.push([category, left, right]) : spread(category, left, right, 1));
  for (let at = firstAfter(track, state.view[0]); track.slices[at]?.start < state.view[1]; at++) {
    const { start, ready, end, first, second } = track.slices[at];
    add(first.band.category.index, xAt(start), xAt(ready));
    if (second) add(second.band.category.index, xAt(ready), xAt(end));
  }

  const isShown = categories.map((category) => state.showsIdle || !category.isIdle);
  for (let bin = 0; bin < count; bin++) {
    const shares = bins.subarray(bin * categories.length, (bin + 1) * categories.length);
    const sum = shares.reduce((all, share) => all + share, 0);
    // The row of all other threads has more time than there is.
    let [y, scale] = [top + height, height / Math.max(1, sum)];
    shares.forEach((share, category) => {
      if (share === 0 || !isShown[category]) return;
      const size = Math.min(y - top, Math.max(1, share * scale));
      pen.fillStyle = fills[category];
      pen.fillRect(bin * BIN_PIXELS, (y -= size), BIN_PIXELS, size);
    });
    pen.fillStyle = ink;
    if (isMerged[bin]) pen.fillRect(bin * BIN_PIXELS, top + height + 1, 1, 1);
  }
  for (const [category, left, right] of wide) {
    pen.clearRect(left, top, right - left, height + MARGIN_PIXELS);
    pen.fillStyle = fills[category];
    if (isShown[category]) pen.fillRect(left, top, right - left - 0.5, height);
  }
}

/** @param {Picked} picked @param {string} ink @param {string} page */
function paintPath({ track, start, end, steps }, ink, page) {
  const rowOf = new Map(rows.map((row) => [row.track, row]));
  const [line, { top, height }] = [new Path2D(), rowOf.get(track) ?? rows[0]];
  for (const step of steps) {
    const [row, left, right] = [rowOf.get(step.track) ?? rows[0], xAt(step.start), xAt(step.end)];
    pen.fillStyle = fills[step.category.index];
    if (step.track.role === "guest") pen.fillRect(left, row.top + MARGIN_PIXELS, right - left, row.height - 2 * MARGIN_PIXELS);
    line.lineTo(left, row.top + row.height / 2);
    line.lineTo(right, row.top + row.height / 2);
  }
  line.rect(xAt(start) - 1, top + 1, xAt(end) - xAt(start) + 2, height - 2);
  pen.lineJoin = "round";
  for (const [colour, size] of /** @type {const} */ ([[page, 4], [ink, 2]])) {
    [pen.strokeStyle, pen.lineWidth] = [colour, size];
    pen.stroke(line);
  }
}
