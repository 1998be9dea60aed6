// Times on the axis, as people and the command line know them. One recording counts from its
// start, and several go by the wall clock.
import { data } from "report/data.js";
import { seconds } from "report/words.js";

/** @typedef {[start: number, end: number]} Range */

const DAY = 86_400e9;
const MIN_TICK_PIXELS = 110;

/** A time in a gap between recordings is the end of the one before. @param {number} time */
function unixAt(time) {
  const [start, length, unix] = data.stretches.findLast(([from]) => from <= time) ?? data.stretches[0];
  return BigInt(unix) + BigInt(Math.round(Math.min(time - start, length)));
}

/** As `--from` takes it. @param {number} time */
export function optionAt(time) {
  return data.offset === null ? "@" + seconds(unixAt(time)) : seconds(BigInt(data.offset + Math.round(time))) + "s";
}

/** In UTC. @param {number} time @param {number} digits */
export function clockAt(time, digits) {
  const unix = unixAt(time);
  return new Date(Number(unix / 1_000_000n)).toISOString().slice(0, 19) + seconds(unix % 1_000_000_000n, digits).slice(1) + "Z";
}

/** @param {number} time */
export function timeText(time, digits = 6) {
  return data.offset === null ? clockAt(time, digits) : seconds(BigInt(data.offset + Math.round(time)), digits) + "s";
}

/** @param {Range} view @param {number} width in pixels @returns {{x: number, text: string}[]} */
export function ticks([from, until], width) {
  const least = ((until - from) * MIN_TICK_PIXELS) / width;
  const power = 10 ** Math.max(0, Math.floor(Math.log10(least)));
  const step = [1, 2, 5].map((factor) => factor * power).find((size) => size >= least) ?? 10 * power;
  const digits = Math.max(0, 9 - Math.floor(Math.log10(step)));
  const found = [];
  let [free, lastDay] = [0, ""];
  for (const [start, length, unix] of data.stretches) {
    const phase = data.offset ?? Number(BigInt(unix) % BigInt(DAY));
    const [first, last] = [Math.max(from, start), Math.min(until, start + length)];
    const round = start - phase + Math.ceil((first - start + phase) / step) * step;
    for (let time = round > last ? first : round; time <= last; time += step) {
      const [x, full] = [((time - from) / (until - from)) * width, timeText(time, digits)];
      if (x < free) continue;
      const day = data.offset === null ? full.slice(0, 11) : "";
      const text = day === lastDay ? full.slice(day.length) : full;
      found.push({ x, text });
      [free, lastDay] = [x + 7 * text.length + 10, day];
    }
  }
  return found;
}

/** Keeps a view on the axis. @param {number} start @param {number} length @returns {Range} */
export function fitted(start, length) {
  const size = Math.round(Math.min(data.length, Math.max(100, length)));
  const from = Math.round(Math.max(0, Math.min(start, data.length - size)));
  return [from, from + size];
}

/** A view with a stretch in its middle. @param {{start: number, end: number}} stretch */
export const around = ({ start, end }) => fitted(start - (end - start) / 2, 2 * (end - start));
