// Says all that is known about what is picked.
import { timeText } from "report/axis.js";
import { stepsOf, sumsOf } from "report/data.js";
import { byId, commandElement, make } from "report/dom.js";
import { isRequestOpen, linkTo } from "report/picks.js";
import { state } from "report/state.js";
import { numbers, tableOf, texts, times } from "report/table.js";
import { stackElement } from "report/tables.js";
import { waterfalls } from "report/waterfall.js";
import { counted, percent } from "report/words.js";

/**
 * @typedef {import("report/data.js").Step} Step
 * @typedef {import("report/picks.js").Picked} Picked
 */

const MAX_SUMS = 10;

/** @param {Picked | undefined} picked */
export function drawDetails(picked) {
  ["details", "request-details"].forEach((id) => byId(id).replaceChildren());
  if (!picked) return;
  const { title, facts, node, steps, command, isMerged } = picked;
  /** @type {[string, import("report/dom.js").Child][]} */
  const terms = node ? [...facts, ["stack", stackElement(node, Infinity)]] : facts;
  const list = make("dl", {}, ...terms.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]));
  const lead = isMerged ? "To see them one by one: " : steps.length > 0 ? "In a terminal: " : "This page has no room for its critical path. Run ";
  const hint = command ? [make("p", {}, lead, commandElement(command))] : [];
  const onward = isRequestOpen() ? [make("p", {}, linkTo(state.pick.replace("request", "span"), picked, "Show it in the timeline"))] : [];
  byId(isRequestOpen() ? "request-details" : "details").append(make("h3", {}, title), list, ...pathElements(picked), ...hint, ...onward);
}

/** @param {Picked} picked */
function pathElements(picked) {
  const { steps, start, end, usual } = picked;
  if (steps.length === 0) return [];
  /** @param {Step} step */
  const doing = (step) => (step.count > 1 ? `${counted(step.count, "step")}, of which the largest part is: ${step.doing}` : step.doing);
  /** @type {import("report/table.js").Column<Step>[]} */
  const columns = [
    numbers("start", (step) => step.start, (step) => timeText(step.start)),
    times("length", ({ time }) => time),
    numbers("share", ({ time }) => time, ({ time }) => percent(time / (end - start))),
    texts("thread", ({ track }) => track.label),
    texts("was", doing, (step) => make("code", {}, doing(step))),
  ];
  return [
    make("p", {}, "Its critical path: what had to happen, thread after thread, before it could end."),
    ...waterfalls([["This one", steps], ["A usual one", usual ? stepsOf(usual) : []]]),
    sumsTable(picked),
    make("details", {}, make("summary", {}, `${counted(steps.length, "step")} in order`), tableOf("path", columns, steps)),
  ];
}

/** Threads of one name count as one, so that a request compares with one that another worker served. @param {Step[]} sums */
function added(sums) {
  const rows = [...Map.groupBy(sums, ({ track, doing }) => `${track.fullName}\n${doing}`)].map(([key, all]) => {
    return { key, thread: all[0].track.fullName, doing: all[0].doing, time: all.reduce((sum, step) => sum + step.time, 0) };
  });
  return rows.sort((a, b) => b.time - a.time);
}

/** It adds up to the path's length. @param {Picked} picked */
function sumsTable({ sums, start, end, usual }) {
  const usualTimes = new Map(added(usual ? sumsOf(usual) : []).map(({ key, time }) => [key, time]));
  const rows = added(sums).slice(0, MAX_SUMS).map((row) => ({ ...row, usually: usualTimes.get(row.key) ?? 0 }));
  const time = rows.reduce((left, row) => left - row.time, end - start);
  const usually = usual && usualTimes.size > 0 ? rows.reduce((left, row) => left - row.usually, usual.end - usual.start) : 0;
  if (time > 0 || usually > 0) rows.push({ key: "", thread: "-", doing: "all else", time, usually });
  /** @type {import("report/table.js").Column<typeof rows[number]>[]} */
  const columns = [
    numbers("share", (row) => row.time, (row) => percent(row.time / (end - start))),
    times("time", (row) => row.time),
    texts("thread", (row) => row.thread),
    texts("was", (row) => row.doing, (row) => make("code", {}, row.doing)),
  ];
  return tableOf("sums", usualTimes.size > 0 ? columns.toSpliced(2, 0, times("usually", (row) => row.usually)) : columns, rows);
}
