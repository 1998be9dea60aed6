// The findings, each with the way to its moment.
import { data } from "report/data.js";
import { byId, commandElement, make } from "report/dom.js";
import { linkTo } from "report/picks.js";
import { counted } from "report/words.js";

const MAX_SHOWN_AT_FIRST = 3;

export function drawFindings() {
  const items = data.findings.map(({ kind, lines: [fact, cause, advice], next, moment }, index) => {
    const link = linkTo(`finding-${index}`, moment, "Show it in the timeline");
    const terms = { Cause: [cause], Try: [advice], Evidence: [link, ", or run ", commandElement(next)] };
    const list = make("dl", {}, ...Object.entries(terms).flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, ...value)]));
    return make("li", { hidden: index >= MAX_SHOWN_AT_FIRST }, make("p", {}, make("b", {}, `[${kind}] `), fact), list);
  });
  byId("findings").append(...items);
  if (items.length > MAX_SHOWN_AT_FIRST) {
    const more = make("button", {}, "Show " + counted(items.length - MAX_SHOWN_AT_FIRST, "smaller finding"));
    more.onclick = () => {
      items.forEach((item) => (item.hidden = false));
      items[MAX_SHOWN_AT_FIRST].querySelector("a")?.focus();
      more.remove();
    };
    byId("findings").after(more);
  }
  if (data.command) byId("command-path").append(linkTo("command", data.command, "Show the command's critical path in the timeline"));
}
