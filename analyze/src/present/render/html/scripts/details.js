// Says all that is known about what is picked.
import { timeText } from "report/axis.js";
import { byId, commandElement, make } from "report/dom.js";
import { tableOf } from "report/table.js";
import { stackElement } from "report/tables.js";
import { counted, duration, percent } from "report/words.js";

const MAX_STEPS = 10;

/** @param {import("report/picks.js").Picked | undefined} picked */
export function drawDetails(picked) {
  if (!picked) return byId("details").replaceChildren();
  const { title, facts, node, steps, command, isMerged } = picked;
  /** @type {[string, import("report/dom.js").Child][]} */
  const terms = node ? [...facts, ["stack", stackElement(node, Infinity)]] : facts;
  const list = make("dl", {}, ...terms.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]));
  const lead = isMerged ? "To see them one by one: " : steps.length > 0 ? "In a terminal: " : "This page has no room for its critical path. Run ";
  const hint = command ? [make("p", {}, lead, commandElement(command))] : [];
  byId("details").replaceChildren(make("h3", {}, title), list, ...pathElements(picked), ...hint);
}

/** @param {import("report/picks.js").Picked} picked */
function pathElements({ steps, start, end }) {
  if (steps.length === 0) return [];
  const largest = new Set(steps.toSorted((a, b) => b.end - b.start - (a.end - a.start)).slice(0, MAX_STEPS));
  /** @param {import("report/data.js").Step} step @returns {import("report/table.js").Cell[]} */
  const row = (step) => {
    const time = step.end - step.start;
    const doing = step.count > 1 ? `${counted(step.count, "step")}, of which the largest part is: ${step.doing}` : step.doing;
    const share = percent(time / (end - start));
    return [[step.start, timeText(step.start)], [time, duration(time)], [time, share], step.track.label, make("code", {}, doing)];
  };
  const part = steps.length > MAX_STEPS ? `The ${MAX_STEPS} longest of its ${steps.length} steps:` : "Its steps:";
  return [
    make("p", {}, `The critical path is the line across the threads: what had to happen before this could end. ${part}`),
    tableOf("path", ["start", "length", "share", "thread", "was"], steps.filter((step) => largest.has(step)).map(row)),
  ];
}
