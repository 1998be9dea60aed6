// Numbers as the command line writes them.

/** @type {[number, string][]} */
const UNITS = [[1e9, "s"], [1e6, "ms"], [1e3, "us"]];
export const ARROW = " → ";

/** @param {number} nanos */
export function duration(nanos) {
  const unit = UNITS.find(([size]) => nanos >= 0.9995 * size);
  if (!unit) return Math.round(nanos) + "ns";
  const value = nanos / unit[0];
  return value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0) + unit[1];
}

/** Rounding never turns something into nothing, or nearly all into all. @param {number} share */
export function percent(share) {
  if (!(share > 0) || share > 1 - 1e-12) return share > 0 ? "100%" : "0%";
  return share < 0.0005 ? "<0.1%" : share >= 0.9995 ? ">99.9%" : (100 * share).toFixed(1) + "%";
}

/** @param {number} count */
export const grouped = (count) => Math.round(count).toLocaleString("en-US");

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

/** With all of its digits, unless fewer are asked for. @param {bigint} nanos @param {number} [digits] */
export function seconds(nanos, digits) {
  const all = String(nanos % 1_000_000_000n).padStart(9, "0");
  const fraction = digits === undefined ? all.replace(/0+$/, "") : all.slice(0, digits);
  return String(nanos / 1_000_000_000n) + (fraction && "." + fraction);
}
