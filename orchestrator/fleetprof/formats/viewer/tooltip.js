// What the flame graph says about the box under the pointer or the keyboard's cursor.
(function (viewer) {
  "use strict";

  const { element, fill, functionName } = viewer.dom;
  const { format } = viewer;
  const GAP = 14;
  const EDGE = 8;

  function createTooltip() {
    const root = element("div", { class: "fp-tooltip", role: "tooltip", "aria-live": "polite", hidden: "" });
    let shown = null;

    /** `x` and `y` are in the window's coordinates. */
    function show(tree, box, x, y, { inverted }) {
      if (box !== shown) fill(root, box.crowd ? describeCrowd() : describe(tree, box.node, inverted));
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

  function describeCrowd() {
    return element("div", { class: "fp-muted" }, "Calls too narrow to draw. Click to see them.");
  }

  function describe(tree, node, inverted) {
    const { functions, unit } = tree.profile;
    const amount = (label, value) =>
      element(
        "div",
        { class: "fp-amount" },
        element("span", { class: "fp-muted" }, label),
        element("span", {}, format.value(value, unit)),
        element("strong", {}, format.share(value, tree.root.value)),
      );
    const fn = functions[node.fn];
    if (!fn || fn.synthetic) return [element("strong", {}, fn?.name ?? "all"), amount("Total", node.value)];

    const lines = tree.linesOf(node);
    const others = lines.length > 1 ? ` and ${format.plural(lines.length - 1, "other line")}` : "";
    return [
      functionName(fn),
      element("div", { class: "fp-where" }, format.location(fn.file, lines[0][0]) + others),
      // Upside down, the first row is where stacks end, and the rows below split that by caller.
      amount(inverted && node.depth === 1 ? "Self" : "Total", node.value),
      !inverted && amount("Self", node.self),
    ];
  }

  viewer.createTooltip = createTooltip;
})(globalThis.FleetprofViewer);
