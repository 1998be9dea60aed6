// What can be picked in the timeline. A pick is a word and some numbers, such as `wait-12`.
import { around, clockAt, timeText } from "report/axis.js";
import { command, ownOptions, pathCommand } from "report/commands.js";
import { data, firstAfter, slices, spanGroups, stepsOf, sumsOf, tracks } from "report/data.js";
import { byId, goToSection, make } from "report/dom.js";
import { change, markPlace, state, urlWith } from "report/state.js";
import { duration } from "report/words.js";

/**
 * @typedef {object} Picked
 * @property {import("report/data.js").Track} track
 * @property {number} start
 * @property {number} end
 * @property {import("report/data.js").Step[]} steps
 * @property {import("report/data.js").Step[]} sums
 * @property {import("report/data.js").Span} [usual] The one that it is compared with.
 * @property {string} title
 * @property {[name: string, value: string][]} facts
 * @property {number} node Its stack, or 0.
 * @property {string} command
 * @property {boolean} isMerged
 */

/** More rows than these do not fit on a screen. */
const FEW_TRACKS = 10;

/** @param {string} pick @returns {Picked | undefined} */
export function resolve(pick) {
  const [kind, ...words] = pick.split("-");
  const [first, second] = words.map(Number);
  if (kind === "wait" && slices[first]) return ofSlice(slices[first]);
  if ((kind === "span" || kind === "request") && spanGroups[first]?.spans[second]) return ofSpan(spanGroups[first], second);
  if (kind === "merged" && tracks[first] && second * data.byBand.width < data.length) return ofColumn(first, second);
  if (kind === "command" && data.command) return picked(data.command, "The command", command("path", ownOptions()));
  return kind === "finding" && data.findings[first] ? ofFinding(first) : undefined;
}

/** @param {Partial<import("report/state.js").State>} changes @param {string} text @param {() => void} arrive */
function link(changes, text, arrive) {
  /** @param {MouseEvent} event */
  const onclick = (event) => {
    event.preventDefault();
    if (urlWith(changes) === urlWith({})) markPlace();
    change(changes);
    arrive();
  };
  return make("a", { href: urlWith(changes), onclick }, text);
}

/** A link that shows a pick in the timeline. @param {string} pick @param {{start: number, end: number}} time @param {string} text */
export function linkTo(pick, time, text) {
  return link({ pick, view: around(time), pathOf: tracks.length > FEW_TRACKS ? pick : "" }, text, () => {
    goToSection("timeline-section");
    byId("rows").focus({ preventScroll: true });
  });
}

/** A link that opens its waterfall. @param {import("report/data.js").SpanGroup} group @param {import("report/data.js").Span} span @param {string} text */
export function linkToRequest(group, span, text) {
  const pick = `request-${group.index}-${span.at}`;
  return link({ pick, view: around(span), pathOf: tracks.length > FEW_TRACKS ? pick : "" }, text, () => goToSection("request-details"));
}

export const isRequestOpen = () => state.pick.startsWith("request-");

/** @type {(moment: import("report/data.js").Moment, what: string, line: string, facts?: Picked["facts"]) => Picked} */
function picked(moment, what, line, facts = []) {
  const { start, end } = moment;
  const track = tracks[moment.track];
  const when = timeText(start) + (data.offset === null ? "" : ` (${clockAt(start, 3)})`);
  const title = `${what}: ${duration(end - start)} in ${track.label}`;
  return { track, start, end, steps: stepsOf(moment), sums: sumsOf(moment), title, facts: [["from", when], ...facts], node: 0, command: line, isMerged: false };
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
  return { ...picked(moment, "A wait", pathCommand(moment), facts), node: first.node };
}

/** With the stack and the waker of the wait that takes most of it. @param {number} index */
function ofFinding(index) {
  const { moment, lines, group } = data.findings[index];
  const track = tracks[moment.track];
  let [wait, longest] = [/** @type {Picked | undefined} */ (undefined), 0];
  for (let at = firstAfter(track, moment.start); track.slices[at]?.start < moment.end; at++) {
    const slice = track.slices[at];
    const time = Math.min(slice.end, moment.end) - Math.max(slice.start, moment.start);
    const { isWait, isIdle } = slice.first.band.category;
    if (isWait && !isIdle && time > longest) [wait, longest] = [ofSlice(slice), time];
  }
  const main = longest > (moment.end - moment.start) / 4 ? wait : undefined;
  const own = picked(moment, `The longest stall of finding ${index + 1}`, pathCommand(moment), [["finding", lines[0]], ...(main?.facts.slice(1) ?? [])]);
  return { ...own, node: main?.node ?? 0, usual: group === null ? undefined : spanGroups[group].usual };
}

/** @param {import("report/data.js").SpanGroup} group @param {number} index */
function ofSpan({ name, noun, spans, p50, p99, usual }, index) {
  const own = picked(spans[index], `A ${noun} of ${name}`, pathCommand(spans[index]), [["all of them", `median ${duration(p50)}, p99 ${duration(p99)}`]]);
  return { ...own, usual: index > 0 ? usual : undefined };
}

/** @param {number} track @param {number} column */
function ofColumn(track, column) {
  const [start, end] = [column * data.byBand.width, Math.min(data.length, (column + 1) * data.byBand.width)];
  const cells = tracks[track].cells.filter((cell) => cell.column === column).sort((a, b) => b.time - a.time);
  /** @type {Picked["facts"]} */
  const facts = cells.map(({ band: { category }, time }) => [category.name + (category.isEstimated ? " (inferred)" : ""), duration(time)]);
  const line = command("report", ownOptions([start, end]), "-o closer.html");
  return { ...picked({ track, start, end, path: -1 }, "Merged waits and runs", line, facts), isMerged: true };
}
