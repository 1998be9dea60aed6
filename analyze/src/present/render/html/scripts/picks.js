// What can be picked in the timeline. A pick is a word and some numbers, such as `wait-12`.
import { around, clockAt, optionAt, timeText } from "report/axis.js";
import { command, ownOptions, windowOptions } from "report/commands.js";
import { data, slices, spanGroups, stepsOf, tracks } from "report/data.js";
import { byId, goToSection, make } from "report/dom.js";
import { change, urlWith } from "report/state.js";
import { duration } from "report/words.js";

/**
 * @typedef {object} Picked
 * @property {import("report/data.js").Track} track
 * @property {number} start
 * @property {number} end
 * @property {import("report/data.js").Step[]} steps
 * @property {string} title
 * @property {[name: string, value: string][]} facts
 * @property {number} node Its stack, or 0.
 * @property {string} command
 * @property {boolean} isMerged
 */

/** More rows than these do not fit on a screen. */
const FEW_TRACKS = 14;

/** @param {string} pick @returns {Picked | undefined} */
export function resolve(pick) {
  const [kind, ...words] = pick.split("-");
  const [first, second] = words.map(Number);
  if (kind === "wait" && slices[first]) return ofSlice(slices[first]);
  if (kind === "span" && spanGroups[first]?.spans[second]) return ofSpan(spanGroups[first], second);
  if (kind === "merged" && tracks[first] && second * data.byBand.width < data.length) return ofColumn(first, second);
  if (kind === "command" && data.command) return picked(data.command, "The command", command("path", ownOptions()));
  const finding = kind === "finding" && data.findings[first];
  if (!finding) return undefined;
  return picked(finding.moment, `The longest stall of finding ${first + 1}`, finding.next, [["finding", finding.text]]);
}

/** A link that shows a pick in the timeline. @param {string} pick @param {import("report/data.js").Moment} moment @param {string} text */
export function linkTo(pick, moment, text) {
  const changes = { pick, view: around(moment), onlyPath: tracks.length > FEW_TRACKS };
  /** @param {MouseEvent} event */
  const onclick = (event) => {
    event.preventDefault();
    change(changes);
    goToSection("timeline-section");
    byId("rows").focus({ preventScroll: true });
  };
  return make("a", { href: urlWith(changes), onclick }, text);
}

/** @type {(moment: import("report/data.js").Moment, what: string, line: string, facts?: Picked["facts"]) => Picked} */
function picked(moment, what, line, facts = []) {
  const { start, end } = moment;
  const track = tracks[moment.track];
  const when = timeText(start) + (data.offset === null ? "" : ` (${clockAt(start, 3)})`);
  const title = `${what}: ${duration(end - start)} in ${track.label}`;
  return { track, start, end, steps: stepsOf(moment), title, facts: [["from", when], ...facts], node: 0, command: line, isMerged: false };
}

/** @param {import("report/data.js").Slice} slice */
function ofSlice(slice) {
  const { track, start, ready, end, first, actor, object, cuts } = slice;
  const { name, isEstimated, isWait } = first.band.category;
  const moment = { ...slice, track: track.index };
  if (!isWait) return picked(moment, name === "[lost]" ? "Lost time" : "A run", "");
  /** @type {Picked["facts"]} */
  const facts = [["reason", name + (isEstimated ? ", inferred like its stack from similar waits" : "")]];
  if (start < ready) facts.push(["blocked", duration(ready - start)]);
  if (ready < end) facts.push(["waiting for a CPU", duration(end - ready)]);
  if (object >= 0) facts.push(["object", data.texts[object]]);
  if (start < ready) facts.push(["woken by", data.texts[actor] ?? (cuts & 2 ? "nothing yet" : "not recorded")]);
  else if (actor >= 0) facts.push(["made to wait by", data.texts[actor]]);
  if (cuts) facts.push(["cut", `It was longer: it ${["began earlier", "went on", "began earlier and went on"][cuts - 1]}.`]);
  const line = command("path", `-t ${track.tid} --at ${optionAt((start + end) / 2)}`);
  return { ...picked(moment, "A wait", line, facts), node: first.node };
}

/** @param {import("report/data.js").SpanGroup} group @param {number} index */
function ofSpan({ name, spans, p50, p99 }, index) {
  const span = spans[index];
  const line = command("path", `--span ${tracks[span.track].tid}-${span.offset}-${span.end - span.start}`);
  return picked(span, `A span of ${name}`, line, [["its group", `p50 ${duration(p50)}, p99 ${duration(p99)}`]]);
}

/** @param {number} track @param {number} column */
function ofColumn(track, column) {
  const [start, end] = [column * data.byBand.width, Math.min(data.length, (column + 1) * data.byBand.width)];
  const cells = tracks[track].cells.filter((cell) => cell.column === column).sort((a, b) => b.time - a.time);
  /** @type {Picked["facts"]} */
  const facts = cells.map(({ band: { category }, time }) => [category.name + (category.isEstimated ? " (inferred)" : ""), duration(time)]);
  const line = command("report", data.options, windowOptions([start, end]), "-o closer.html");
  return { ...picked({ track, start, end, path: -1 }, "Merged waits and runs", line, facts), isMerged: true };
}
