// A critical path with a row for each thread, to the same scale as the one beside it.
import { looks } from "report/colours.js";
import { make, showTip } from "report/dom.js";
import { duration } from "report/words.js";

/** @typedef {import("report/data.js").Step} Step */

/** @param {Step[]} steps */
const lengthOf = (steps) => steps[steps.length - 1].end - steps[0].start;

/** @param {[title: string, steps: Step[]][]} paths */
export function waterfalls(paths) {
  const shown = paths.filter(([, steps]) => steps.length > 0);
  const scale = Math.max(...shown.map(([, steps]) => lengthOf(steps)));
  const figures = shown.map(([title, steps]) => {
    const rows = [...Map.groupBy(steps, (step) => step.track)].flatMap(([track, own]) => {
      return [make("span", { title: track.label }, track.label), make("div", {}, ...own.map((step) => bar(step, steps[0].start, scale)))];
    });
    return make("figure", {}, make("figcaption", {}, make("b", {}, title), ` ${duration(lengthOf(steps))}`), make("div", { className: "waterfall" }, ...rows));
  });
  const used = new Set(shown.flatMap(([, steps]) => steps.map((step) => step.category.index)));
  const legend = [...used].map((index) => make("span", {}, swatch(looks[index].colour), looks[index].label));
  return [make("div", { className: "beside" }, ...figures), make("p", { className: "legend" }, ...legend)];
}

/** @param {string} colour */
export function swatch(colour) {
  const element = make("i", {});
  element.style.background = colour;
  return element;
}

/** @param {Step} step @param {number} origin @param {number} scale */
function bar({ start, time, category, doing, count }, origin, scale) {
  const text = `${duration(time)} ${count > 1 ? "mostly " : ""}${doing}`;
  const element = make("i", { onmousemove: (event) => showTip(event, text), onmouseleave: (event) => showTip(event) }, time > scale / 8 ? text : "");
  element.style.cssText = `left:${(100 * (start - origin)) / scale}%;width:${(100 * time) / scale}%;background:${looks[category.index].colour}`;
  return element;
}
