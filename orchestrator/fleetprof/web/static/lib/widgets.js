// Small pieces that several pages show.

import { button, element } from "./dom.js";
import { pairs, printable, relative, utc } from "./text.js";

// Each has a shape and a word of its own, so that none rests on colour.
const MARKS = {
  good: ["✓", ["finished", "online", "ok"]],
  bad: ["✕", ["failed", "error"]],
  doubtful: ["▲", ["silent", "warning", "incomplete"]],
  busy: ["●", ["running"]],
  waiting: ["○", ["queued"]],
};

export function status(name, text = name) {
  const [style, [mark]] = Object.entries(MARKS).find(([, [, names]]) => names.includes(name)) ?? [
    "over",
    ["■"],
  ];
  return element("span", { class: `status ${style}`, "data-mark": mark }, text);
}

export const when = (time) => element("time", { datetime: time, title: utc(time) }, relative(time));

/** With `onChoose`, each is a button that gives its `KEY=VALUE`. */
export function chips(mapping, onChoose) {
  return pairs(mapping).map((pair) =>
    onChoose
      ? button({ class: "chip", tabindex: -1, onclick: () => onChoose(pair) }, printable(pair))
      : element("span", { class: "chip" }, printable(pair)),
  );
}

/** `parts` is `{class: share}`. */
export function bar(parts, attributes = {}) {
  const pieces = Object.entries(parts).map(([style, share]) => {
    const piece = element("span", { class: style });
    piece.style.width = `${100 * Math.min(share, 1)}%`;
    return piece;
  });
  return element("div", { class: "bar", ...attributes }, pieces);
}

export function menu(label, items) {
  const node = element(
    "details",
    { class: "menu" },
    element("summary", { class: "button" }, label),
    element("div", { class: "fp-card menu-items", onclick: () => (node.open = false) }, items),
  );
  return node;
}

/** `rows` is `{term: description}`. Those with nothing to say are left out. */
export function facts(rows) {
  const said = Object.entries(rows).filter(([, value]) => value && value.length !== 0);
  const items = said.map(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]);
  return element("dl", { class: "facts" }, items);
}

export function pageHead(title, ...rest) {
  return element("div", { class: "page-head" }, element("h1", {}, title), ...rest);
}

export const actions = (...children) => element("div", { class: "actions" }, ...children);
export const card = (...children) => element("section", { class: "fp-card panel" }, ...children);
