// The selected requests: where their time goes, and a list to open one from.
import { timeText } from "report/axis.js";
import { spansCommand } from "report/commands.js";
import { spanGroups, tracks } from "report/data.js";
import { byId, commandElement, make } from "report/dom.js";
import { linkToRequest } from "report/picks.js";
import { holds, lengthsText, requestsIn, totalsOf, wholeOf } from "report/region.js";
import { numbers, tableOf, texts, times } from "report/table.js";
import { counted, duration, grouped, percent } from "report/words.js";

const MAX_LISTED = 10;

/** Without a selection, it shows the first service. @param {import("report/region.js").Requests | undefined} selected */
export function drawRequests(selected) {
  if (spanGroups.length === 0) return;
  const requests = selected ?? requestsIn(wholeOf(spanGroups[0]));
  const { region, group, spans, count, time } = requests;
  const title = selected ? `${grouped(count)} of ${counted(group.count, group.noun)} selected, of ${lengthsText(region)}` : `All ${counted(count, group.noun)}`;
  const heading = make("h3", {}, `${group.name}: ${title}${count > 0 ? `, ${duration(time / count)} on average` : ""}`);
  heading.dataset.value = String(count);
  /** @type {import("report/table.js").Column<import("report/data.js").Span>[]} */
  const columns = [
    times("length", ({ start, end }) => end - start),
    numbers("start", ({ start }) => start, (span) => linkToRequest(group, span, timeText(span.start))),
    texts("thread", ({ track }) => tracks[track].label),
  ];
  const slowest = spans.toSorted((a, b) => b.end - b.start - (a.end - a.start));
  const sample = spans.length < count ? ` This page has ${grouped(spans.length)} of them: the slowest, and a sample of the rest.` : "";
  const list = make("div", {}, make("p", {}, `Open one as a waterfall.${sample}`), tableOf("requests", columns, slowest, MAX_LISTED));
  const body = count === 0 ? [] : [make("div", { className: "beside" }, partsElement(requests), list), make("p", {}, "In a terminal: ", commandElement(spansCommand(region)))];
  byId("requests").replaceChildren(heading, ...body);
}

/** @param {import("report/region.js").Requests} requests */
function partsElement({ region, group, parts, count, time }) {
  const others = totalsOf(group.cells.filter((cell) => !holds(region, cell)));
  /** @type {import("report/table.js").Column<[string, number]>[]} */
  const columns = [
    numbers("share", ([, own]) => own, ([, own]) => percent(own / time)),
    times("each", ([, own]) => own / count),
    ...(others.count > 0 ? [times("the others", (/** @type {[string, number]} */ [name]) => (others.parts.get(name) ?? 0) / others.count)] : []),
    texts("spent on", ([name]) => name),
  ];
  const note = group.isInferred ? " It is partly inferred, because one thread serves many at once." : "";
  return make("div", {}, make("p", {}, "Where their time goes." + note), tableOf("parts", columns, [...parts].sort((a, b) => b[1] - a[1]), MAX_LISTED));
}
