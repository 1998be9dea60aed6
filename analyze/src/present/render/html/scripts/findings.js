// The findings, each with the way to its moment.
import { data } from "report/data.js";
import { byId, commandElement, make } from "report/dom.js";
import { linkTo } from "report/picks.js";
import { counted } from "report/words.js";

const MAX_SHOWN_AT_FIRST = 5;

export function drawFindings() {
  const items = data.findings.map(({ kind, text, cycle, next, moment }, index) => {
    const link = linkTo(`finding-${index}`, moment, "Show it in the timeline");
    const links = cycle.map((line) => make("p", {}, make("code", {}, line)));
    const evidence = make("p", {}, link, ", or run ", commandElement(next));
    return make("li", { hidden: index >= MAX_SHOWN_AT_FIRST }, make("p", {}, make("b", {}, `[${kind}] `), text), ...links, evidence);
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
