// The tooltip for the box under the pointer or the keyboard's cursor.

const { div, element, fill, functionName } = viewer.dom;
const { format } = viewer;
const GAP = 14;
const EDGE = 8;

function createTooltip(amountsOf) {
  const root = element("div", { class: "fp-tooltip", role: "tooltip", "aria-live": "polite", hidden: "" });
  let shown = null;

  /** `x` and `y` are in the window's coordinates. */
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

function describeStrip(tree) {
  return div("fp-muted", viewer.wordsFor(tree.profile.data).narrow);
}

function describe(tree, node) {
  const fn = tree.profile.functions[node.fn];
  if (!fn || fn.synthetic) return element("strong", {}, fn?.name ?? "all");
  const lines = tree.linesOf(node);
  const others = lines.length > 1 ? ` and ${format.plural(lines.length - 1, "other line")}` : "";
  const where = div("fp-where", format.location(fn.file, lines[0][0]) + others);
  return [functionName(fn), where];
}

function ownAmounts(tree, node, inverted) {
  const { functions, unit, data } = tree.profile;
  const { Self } = viewer.wordsFor(data);
  const amount = (label, value) => [label, format.value(value, unit), format.share(value, tree.root.value)];
  if (!functions[node.fn] || functions[node.fn].synthetic) return [amount("Total", node.value)];
  // In the inverted view, the first row is where stacks end, and the rows below split that by caller.
  if (inverted) return [amount(node.depth === 1 ? Self : "Total", node.value)];
  return [amount("Total", node.value), amount(Self, node.self)];
}

function amountRow([label, value, share]) {
  return div(
    "fp-amount",
    element("span", { class: "fp-muted" }, label),
    element("span", {}, value),
    element("strong", {}, share),
  );
}

viewer.createTooltip = createTooltip;
