// The flame graph: scrolling, pointer and keyboard. The canvas is only as tall as the visible part,
// because a very deep stack would exceed the browser's limit on canvas size.

import { element } from "../dom.js";
import { paint, ROW_HEIGHT } from "./paint.js";
import { createTooltip } from "./tooltip.js";

const MIN_BOX_WIDTH = 1;
const ROWS_KEPT_ABOVE_ZOOM = 3;
const HELP = "Flame graph. Arrow keys move, Enter zooms in, Backspace zooms out and Escape resets.";

/**
 * A diff gives its own `colourOf` and `amountsOf`.
 * @param {{
 *   onZoom(node: CallNode, strip?: number[]): void,
 *   colourOf?: ColourOf,
 *   amountsOf?: AmountsOf,
 * }} options
 */
export function createFlame({ onZoom, colourOf, amountsOf }) {
  const canvas = element("canvas", { tabindex: 0, role: "application", "aria-label": HELP });
  const sheet = element("div", {}, canvas);
  const scroller = element("div", { class: "fp-flame", tabindex: -1 }, sheet);
  const tooltip = createTooltip(amountsOf);
  /** @type {FlameView} */
  let view;
  /** @type {Box[][]} */
  let rows = [];
  let width = 0;
  /** @type {CallNode | null} */
  let hovered = null;
  /** @type {CallNode} */
  let cursor;

  /** @param {FlameView} next */
  function show(next) {
    const moved = next.zoom !== view?.zoom;
    view = next;
    if (!moved) return repaint();
    hovered = null;
    cursor = view.zoom.node;
    tooltip.hide();
    layOut();
    const zoomedTop = cursor.depth * ROW_HEIGHT - scroller.scrollTop;
    if (zoomedTop < 0 || zoomedTop > scroller.clientHeight / 2) {
      scroller.scrollTop = (cursor.depth - ROWS_KEPT_ABOVE_ZOOM) * ROW_HEIGHT;
    }
    repaint();
  }

  function layOut() {
    width = sheet.clientWidth;
    rows = width && view.tree.root.value ? view.tree.layOut(view.zoom, width, MIN_BOX_WIDTH) : [];
    sheet.style.height = `${rows.length * ROW_HEIGHT}px`;
  }

  function repaint() {
    if (!view) return;
    paint(canvas, {
      rows,
      width,
      functions: view.tree.profile.functions,
      isCensus: view.tree.profile.data.is_census,
      zoom: view.zoom,
      matches: view.matches,
      colourOf,
      outlined: [hovered, canvas.matches(":focus-visible") && cursor],
      top: scroller.scrollTop,
      height: Math.min(scroller.clientHeight, rows.length * ROW_HEIGHT),
    });
  }

  /** @param {MouseEvent} event */
  function boxAt({ clientX, clientY }) {
    const { left, top } = sheet.getBoundingClientRect();
    const x = clientX - left;
    return rows[Math.floor((clientY - top) / ROW_HEIGHT)]?.find((box) => x >= box.x && x < box.x + box.width);
  }

  /** @param {Box} [box] @param {MouseEvent} [event] */
  function hover(box, event) {
    if (box && event) tooltip.show(view.tree, box, event.clientX, event.clientY, view);
    else tooltip.hide();
    canvas.style.cursor = box ? "pointer" : "";
    const node = box && !box.strip ? box.node : null;
    if (node === hovered) return;
    hovered = node;
    repaint();
  }

  /** @param {number} depth */
  function drawnBoxes(depth) {
    return (rows[depth] ?? []).filter((box) => !box.strip);
  }

  /** @param {string} key */
  function boxTowards(key) {
    const row = drawnBoxes(cursor.depth);
    const index = row.findIndex((box) => box.node === cursor);
    if (key === "ArrowLeft") return row[index - 1];
    if (key === "ArrowRight") return row[index + 1];
    if (key === "ArrowUp") return drawnBoxes(cursor.depth - 1).find((box) => box.node === cursor.parent);
    return drawnBoxes(cursor.depth + 1).find((box) => box.node.parent === cursor);
  }

  /** @param {Box | undefined} box */
  function moveCursor(box) {
    if (!box) return;
    cursor = box.node;
    const bottom = (cursor.depth + 1) * ROW_HEIGHT;
    const leastScroll = bottom - scroller.clientHeight;
    scroller.scrollTop = Math.max(leastScroll, Math.min(scroller.scrollTop, bottom - ROW_HEIGHT));
    const { left, top } = sheet.getBoundingClientRect();
    tooltip.show(view.tree, box, left + box.x, top + bottom - ROW_HEIGHT / 2, view);
    repaint();
  }

  function zoomOut() {
    const { node, strip } = view.zoom;
    onZoom(strip ? node : (node.parent ?? node));
  }

  canvas.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key.startsWith("Arrow")) moveCursor(boxTowards(event.key));
    else if (event.key === "Enter" || event.key === " ") onZoom(cursor);
    else if (event.key === "Backspace") zoomOut();
    else if (event.key === "Escape") onZoom(view.tree.root);
    else return;
    event.preventDefault();
  });
  canvas.addEventListener("click", (event) => {
    const box = boxAt(event);
    if (box) onZoom(box.node, box.strip);
  });
  canvas.addEventListener("pointermove", (event) => hover(boxAt(event), event));
  canvas.addEventListener("pointerleave", () => hover());
  canvas.addEventListener("focus", repaint);
  canvas.addEventListener("blur", () => {
    tooltip.hide();
    repaint();
  });
  scroller.addEventListener("scroll", repaint);

  // Laying out changes the height, which is not allowed inside a ResizeObserver's callback.
  const resizes = new ResizeObserver(() =>
    requestAnimationFrame(() => {
      if (view && sheet.clientWidth !== width) layOut();
      repaint();
    }),
  );
  resizes.observe(scroller);

  const root = element("div", {}, scroller, tooltip.root);
  return { root, show, repaint, destroy: () => resizes.disconnect() };
}
