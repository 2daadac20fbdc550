// The sortable table of functions.

import { button, div, element, fill, functionName } from "../dom.js";
import * as format from "../format.js";
import { wordsFor } from "../model/words.js";

const FIRST_PAGE = 25;
const NEXT_PAGE = 200;

/** @param {Profile} profile @param {{onSort(column: string): void, onSelect(fn: number): void}} options */
export function createTable(profile, { onSort, onSelect }) {
  const words = wordsFor(profile.data);
  const columns = { self: words.Self, total: "Total", name: words.Item };
  /** @param {Totals} a @param {Totals} b */
  const byName = (a, b) => profile.functions[a.fn].name.localeCompare(profile.functions[b.fn].name);
  /** @type {Record<string, (a: Totals, b: Totals) => number>} */
  const comparisons = {
    self: (a, b) => b.self - a.self || b.total - a.total,
    total: (a, b) => b.total - a.total || b.self - a.self,
    name: byName,
  };
  const headers = Object.entries(columns).map(([column, title]) =>
    element("th", { scope: "col", "data-column": column }, button({ onclick: () => onSort(column) }, title)),
  );
  const body = element("tbody", {});
  const footer = div("fp-footer");
  const head = element("thead", {}, element("tr", {}, headers));
  const table = element("table", { "aria-label": `${words.Item}s` }, head, body);
  const root = element("section", { class: "fp-card fp-functions" }, table, footer);
  /** @type {Totals[]} */
  let sorted = [];
  let total = 0;
  let selected = -1;

  /** @param {Totals[]} rows @param {number} wholeValue @param {State} state */
  function show(rows, wholeValue, { sort, reversed }) {
    sorted = rows.slice().sort(comparisons[sort]);
    if (reversed) sorted.reverse();
    total = wholeValue;
    const direction = (sort === "name") === reversed ? "descending" : "ascending";
    for (const header of headers) {
      header.setAttribute("aria-sort", header.dataset.column === sort ? direction : "none");
    }
    fill(body);
    showMore(FIRST_PAGE);
  }

  /** @param {number} count */
  function showMore(count) {
    body.append(...sorted.slice(body.rows.length, body.rows.length + count).map(rowElement));
    select(selected);
    const all = format.plural(sorted.length, words.item);
    const complete = body.rows.length === sorted.length;
    fill(
      footer,
      element("span", {}, complete ? all : `${body.rows.length} of ${all}`),
      !complete && button({ onclick: () => showMore(NEXT_PAGE) }, "Show more"),
    );
  }

  /** @param {number} fn */
  function select(fn) {
    selected = fn;
    for (const row of body.rows)
      row.setAttribute("aria-current", String(sorted[row.sectionRowIndex].fn === fn));
  }

  /** @param {Totals} row */
  function rowElement(row) {
    const fn = profile.functions[row.fn];
    const where = element("span", { class: "fp-where" }, format.location(fn.short_file, row.line));
    return element(
      "tr",
      { onclick: () => onSelect(row.fn) },
      valueCell(row.self),
      valueCell(row.total),
      element("td", { title: fn.file }, button({ class: "fp-link" }, functionName(fn)), " ", where),
    );
  }

  /** @param {number} value */
  function valueCell(value) {
    const cell = element(
      "td",
      { class: value ? "fp-value" : "fp-value fp-muted" },
      element("span", { class: "fp-number fp-muted" }, format.value(value, profile.unit)),
      element("span", { class: "fp-number" }, format.share(value, total)),
    );
    cell.style.setProperty("--fp-share", String(value / total));
    return cell;
  }

  return { root, show, select, first: () => sorted[0] };
}
