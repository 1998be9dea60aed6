// Tables that sort by a heading. All rows are sorted, and then the first are shown.
import { make } from "report/dom.js";
import { change, state } from "report/state.js";
import { duration, grouped } from "report/words.js";

/**
 * @template Row
 * @typedef {{heading: string, isNumeric: boolean, key: (row: Row) => number | string, show: (row: Row) => import("report/dom.js").Child}} Column
 */

/** @type {<Row>(heading: string, key: (row: Row) => number, show: Column<Row>["show"]) => Column<Row>} */
export const numbers = (heading, key, show) => ({ heading, isNumeric: true, key, show });
/** @type {<Row>(heading: string, key: (row: Row) => number) => Column<Row>} */
export const times = (heading, key) => numbers(heading, key, (row) => duration(key(row)));
/** @type {<Row>(heading: string, key: (row: Row) => string, show?: Column<Row>["show"]) => Column<Row>} */
export const texts = (heading, key, show = key) => ({ heading, isNumeric: false, key, show });

/** @type {WeakMap<Element, () => void>} */
const fillers = new WeakMap();

/** After a change of the sorts. */
export const sortTables = () => document.querySelectorAll("table").forEach((table) => fillers.get(table)?.());

/** @type {<Row>(name: string, columns: Column<Row>[], rows: Row[], limit?: number) => HTMLElement} */
export function tableOf(name, columns, rows, limit = Infinity) {
  const heads = columns.map(({ heading, isNumeric }, at) => {
    const first = isNumeric ? -at - 1 : at + 1;
    const onclick = () => change({ sorts: { ...state.sorts, [name]: state.sorts[name] === first ? -first : first } });
    return make("th", { className: isNumeric ? "n" : "" }, heading && make("button", { onclick }, heading));
  });
  const body = make("tbody", {});
  const table = make("table", {}, make("thead", {}, make("tr", {}, ...heads)), body);
  table.dataset.name = name;
  let drawn = NaN;
  const fill = () => {
    const sort = state.sorts[name] ?? 0;
    if (sort === drawn) return;
    drawn = sort;
    heads.forEach((head, at) => (head.ariaSort = at + 1 === sort ? "ascending" : at + 1 === -sort ? "descending" : null));
    const shown = sorted(rows, columns[Math.abs(sort) - 1], Math.sign(sort)).slice(0, limit);
    body.replaceChildren(...shown.map((row) => make("tr", {}, ...columns.map((column) => cell(column, row)))));
  };
  fillers.set(table, fill);
  fill();
  const more = rows.length > limit ? [make("p", { className: "hint" }, `${limit} of ${grouped(rows.length)} rows. A heading sorts all of them.`)] : [];
  return make("div", { className: "scroll", tabIndex: 0 }, table, ...more);
}

const collator = new Intl.Collator();

/** @type {<Row>(rows: Row[], column: Column<Row> | undefined, sign: number) => Row[]} */
function sorted(rows, column, sign) {
  if (!column) return rows;
  const keyed = rows.map((row) => ({ row, key: column.key(row) }));
  keyed.sort((a, b) => sign * (column.isNumeric ? Number(a.key) - Number(b.key) : collator.compare(String(a.key), String(b.key))));
  return keyed.map(({ row }) => row);
}

/** @type {<Row>(column: Column<Row>, row: Row) => HTMLElement} */
function cell({ isNumeric, key, show }, row) {
  const element = make("td", { className: isNumeric ? "n" : "" }, show(row));
  if (isNumeric) element.dataset.value = String(Math.round(Number(key(row))));
  return element;
}

/** Puts one that sorts in the place of a table that came with the page. @param {HTMLTableElement} table */
export function makeSortable(table) {
  /** @type {Column<HTMLTableRowElement>[]} */
  const columns = [...table.rows[0].cells].map(({ textContent, className }, at) => ({
    heading: textContent ?? "",
    isNumeric: className === "n",
    key: ({ cells }) => (className === "n" ? Number(cells[at].dataset.value ?? -1) : (cells[at].textContent ?? "")),
    show: ({ cells }) => make("span", {}, ...[...cells[at].childNodes].map((node) => node.cloneNode(true))),
  }));
  const name = `${table.closest("section")?.id}-${table.dataset.name}`;
  table.parentElement?.replaceWith(tableOf(name, columns, [...table.tBodies[0].rows]));
}
