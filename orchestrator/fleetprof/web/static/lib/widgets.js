// Small components that several pages use.

import { button, div, element } from "../viewer/scripts/dom.js";
import { utc } from "../viewer/scripts/format.js";
import { pairs, printable, relative } from "./text.js";

// Each status has its own symbol and word, so that none depends on colour alone.
const MARKS = [
  { style: "good", mark: "✓", names: ["finished", "online", "ok"] },
  { style: "bad", mark: "✕", names: ["failed", "error", "died"] },
  { style: "degraded", mark: "▲", names: ["silent", "warning", "incomplete", "exited"] },
  { style: "busy", mark: "●", names: ["running"] },
  { style: "waiting", mark: "○", names: ["queued"] },
];

/** @param {string} name @param {Child} text */
export function status(name, text = name) {
  const { style, mark } = MARKS.find(({ names }) => names.includes(name)) ?? { style: "over", mark: "■" };
  return element("span", { class: `status ${style}`, "data-mark": mark }, text);
}

/** @param {string} time */
export const when = (time) => element("time", { datetime: time, title: utc(time) }, relative(time));

/**
 * With `onChoose`, each chip is a button that passes its `KEY=VALUE` to it.
 * @param {Strings} mapping
 * @param {(pair: string) => void} [onChoose]
 */
export function chips(mapping, onChoose) {
  return pairs(mapping).map((pair) =>
    onChoose
      ? button({ class: "chip", tabindex: -1, onclick: () => onChoose(pair) }, printable(pair))
      : element("span", { class: "chip" }, printable(pair)),
  );
}

/**
 * `parts` is `{class: share}`.
 * @param {Record<string, number>} parts
 * @param {Attributes} attributes
 */
export function bar(parts, attributes = {}) {
  const pieces = Object.entries(parts).map(([style, share]) => {
    const piece = element("span", { class: style });
    piece.style.width = `${100 * Math.min(share, 1)}%`;
    return piece;
  });
  return element("div", { class: "bar", ...attributes }, pieces);
}

/** @param {Child} label @param {Child} items */
export function menu(label, items) {
  /** @type {HTMLDetailsElement} */
  const node = element(
    "details",
    { class: "menu" },
    element("summary", { class: "button" }, label),
    element("div", { class: "fp-card menu-items", onclick: () => (node.open = false) }, items),
  );
  return node;
}

/**
 * `rows` is `{term: description}`. Rows with an empty description are left out.
 * @param {Record<string, Child>} rows
 */
export function facts(rows) {
  const filled = Object.entries(rows).filter(
    ([, value]) => value && !(Array.isArray(value) && !value.length),
  );
  const items = filled.map(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]);
  return element("dl", { class: "facts" }, items);
}

/**
 * On a phone, a folding table puts its `wide` cell on its own line.
 * @param {string} label
 * @param {Column[]} columns
 * @param {Child} body
 */
export function table(label, columns, body, { folding = false } = {}) {
  const headers = columns.map(([title, style]) => element("th", { scope: "col", class: style }, title));
  const head = element("thead", {}, element("tr", {}, headers));
  return element("table", { class: folding ? "table folding" : "table", "aria-label": label }, head, body);
}

/** @param {string | null} style @param {...Child} children */
export const cell = (style, ...children) => element("td", { class: style }, ...children);

/** @param {string} title @param {...Child} rest */
export function pageHead(title, ...rest) {
  return div("page-head", element("h1", {}, title), ...rest);
}

/** @param {...Child} children */
export const actions = (...children) => div("actions", ...children);
/** @param {...Child} children */
export const listingCard = (...children) => element("section", { class: "fp-card listing" }, ...children);
/** @param {...Child} children */
export const card = (...children) => element("section", { class: "fp-card panel" }, ...children);
