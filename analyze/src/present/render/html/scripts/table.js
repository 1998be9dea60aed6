// Tables that sort by a heading.
import { make } from "report/dom.js";

/**
 * A number sorts as such, and is followed by its text.
 * @typedef {import("report/dom.js").Child | [number, import("report/dom.js").Child]} Cell
 */

/** @param {string} name @param {string[]} headings @param {Cell[][]} rows */
export function tableOf(name, headings, rows) {
  /** @param {Cell} cell */
  const data = (cell) => {
    if (!Array.isArray(cell)) return make("td", {}, cell);
    const element = make("td", { className: "n" }, cell[1]);
    element.dataset.value = String(Math.round(cell[0]));
    return element;
  };
  const heads = headings.map((text, at) => make("th", { className: Array.isArray(rows[0]?.[at]) ? "n" : "" }, text));
  const body = make("tbody", {}, ...rows.map((row) => make("tr", {}, ...row.map(data))));
  const table = make("table", {}, make("thead", {}, make("tr", {}, ...heads)), body);
  table.dataset.name = name;
  makeSortable(table);
  return make("div", { className: "scroll", tabIndex: 0 }, table);
}

/** @param {HTMLTableElement} table */
export function makeSortable(table) {
  const headings = [...table.rows[0].cells];
  for (const heading of headings.filter((cell) => cell.textContent)) {
    heading.replaceChildren(make("button", {}, heading.textContent ?? ""));
    heading.addEventListener("click", () => {
      const [isNumeric, sorted] = [heading.className === "n", heading.getAttribute("aria-sort")];
      const descends = sorted ? sorted === "ascending" : isNumeric;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
      /** @type {(a: HTMLTableRowElement, b: HTMLTableRowElement) => number} */
      const compare = (a, b) => {
        const [one, other] = [a.cells[heading.cellIndex], b.cells[heading.cellIndex]];
        if (isNumeric) return Number(one.dataset.value ?? -1) - Number(other.dataset.value ?? -1);
        return (one.textContent ?? "").localeCompare(other.textContent ?? "");
      };
      const body = table.tBodies[0];
      body.append(...[...body.rows].sort((a, b) => (descends ? compare(b, a) : compare(a, b))));
    });
  }
}
