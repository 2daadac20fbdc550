// The tooltip for the box under the pointer or the keyboard's cursor.

import { div, element, fill, functionName } from "../dom.js";
import * as format from "../format.js";
import { wordsFor } from "../model/words.js";

const GAP = 14;
const EDGE = 8;

/** @param {AmountsOf} [amountsOf] */
export function createTooltip(amountsOf) {
  const root = element("div", { class: "fp-tooltip", role: "tooltip", "aria-live": "polite", hidden: "" });
  /** @type {Box} */
  let shown;

  /**
   * `x` and `y` are in the window's coordinates.
   * @param {Tree} tree
   * @param {Box} box
   * @param {number} x
   * @param {number} y
   * @param {FlameView} view
   */
  function show(tree, box, x, y, { inverted }) {
    if (box !== shown) {
      const amounts = () => amountsOf?.(box.node) ?? ownAmounts(tree, box.node, inverted);
      fill(root, box.strip ? describeStrip(tree) : [describe(tree, box.node), amounts().map(amountRow)]);
    }
    shown = box;
    root.hidden = false;
    const { clientWidth, clientHeight } = document.documentElement;
    const fitsBelow = y + GAP + root.offsetHeight + EDGE < clientHeight;
    const left = Math.max(EDGE, Math.min(x + GAP, clientWidth - root.offsetWidth - EDGE));
    root.style.translate = `${left}px ${fitsBelow ? y + GAP : y - GAP - root.offsetHeight}px`;
  }

  function hide() {
    root.hidden = true;
  }

  return { root, show, hide };
}

/** @param {Tree} tree */
function describeStrip(tree) {
  return div("fp-muted", wordsFor(tree.profile.data).narrow);
}

/** @param {Tree} tree @param {CallNode} node */
function describe(tree, node) {
  const fn = tree.profile.functions[node.fn];
  if (!fn || fn.synthetic) return element("strong", {}, fn?.name ?? "all");
  const lines = tree.linesOf(node);
  const others = lines.length > 1 ? ` and ${format.plural(lines.length - 1, "other line")}` : "";
  const where = div("fp-where", format.location(fn.file, lines[0][0]) + others);
  return [functionName(fn), where];
}

/** @param {Tree} tree @param {CallNode} node @param {boolean | undefined} inverted */
function ownAmounts(tree, node, inverted) {
  const { functions, unit, data } = tree.profile;
  const { Self } = wordsFor(data);
  /** @param {string} label @param {number} value */
  const amount = (label, value) => [label, format.value(value, unit), format.share(value, tree.root.value)];
  if (!functions[node.fn] || functions[node.fn].synthetic) return [amount("Total", node.value)];
  // In the inverted view, the first row is where stacks end, and the rows below split that by caller.
  if (inverted) return [amount(node.depth === 1 ? Self : "Total", node.value)];
  return [amount("Total", node.value), amount(Self, node.self)];
}

/** @param {string[]} row */
function amountRow([label, value, share]) {
  return div(
    "fp-amount",
    element("span", { class: "fp-muted" }, label),
    element("span", {}, value),
    element("strong", {}, share),
  );
}
