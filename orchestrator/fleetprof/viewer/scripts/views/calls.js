// The panel beside the table: one function's callers, callees and lines.

import { button, div, element, fill, functionName } from "../dom.js";
import * as format from "../format.js";
import { neighbours } from "../model/functions.js";
import { wordsFor } from "../model/words.js";

const ITEMS_SHOWN = 8;
const LINES_SHOWN = 40;

/** @param {Profile} profile @param {{onSelect(fn: number): void, onFocus(fn: FunctionData): void}} options */
export function createCalls(profile, { onSelect, onFocus }) {
  const words = wordsFor(profile.data);
  const root = element("aside", {
    class: "fp-card fp-calls",
    tabindex: -1,
    "aria-label": `Chosen ${words.item}`,
  });

  /** @param {Samples} samples @param {Totals | undefined} row */
  function show(samples, row) {
    root.hidden = !row;
    if (!row) return;
    const fn = profile.functions[row.fn];
    const { callers, callees, lines } = neighbours(profile, samples, row.fn);
    const numbered = lines.filter(([frame]) => profile.lineOf[frame]);
    const lacksSource = numbered.slice(0, LINES_SHOWN).some(([frame]) => !profile.data.sources[frame]);

    /** @param {Child} label @param {number} value */
    const item = (label, value) =>
      element(
        "li",
        {},
        label,
        element("span", { class: "fp-number fp-muted" }, format.value(value, profile.unit)),
        element("span", { class: "fp-number" }, format.share(value, samples.total)),
      );
    /**
     * @param {string} title
     * @param {number[][]} ranked
     * @param {(key: number) => Child} label
     * @param {number} limit
     */
    const list = (title, ranked, label, limit = ITEMS_SHOWN) =>
      ranked.length > 0 && [
        element("h3", {}, title),
        element(
          "ul",
          { "aria-label": title },
          ranked.slice(0, limit).map(([key, value]) => item(label(key), value)),
          ranked.length > limit &&
            element("li", { class: "fp-muted" }, `and ${format.plural(ranked.length - limit, "other")}`),
        ),
      ];

    fill(
      root,
      element("h2", {}, functionName(fn)),
      div("fp-where", fn.file),
      !fn.synthetic && button({ class: "fp-focus", onclick: () => onFocus(fn) }, words.focus),
      list("Lines", numbered, lineLabel, LINES_SHOWN),
      lacksSource && element("p", { class: "fp-muted fp-no-source" }, profile.data.why_no_source[fn.file]),
      list(words.parents, callers, link),
      list(words.children, callees, link),
    );
  }

  /** @param {number} frame */
  function lineLabel(frame) {
    const source = profile.data.sources[frame]?.trim();
    return element("span", {}, `line ${profile.lineOf[frame]}`, source ? element("code", {}, source) : null);
  }

  /** @param {number} index */
  function link(index) {
    const fn = profile.functions[index];
    const follow = () => {
      onSelect(index);
      // Selecting removed the button, so the keyboard focus must move somewhere.
      root.focus({ preventScroll: true });
    };
    return button({ class: "fp-link", title: fn.file, onclick: follow }, functionName(fn));
  }

  return { root, show };
}
