// What the user is doing with the pointer, so that a refresh or a row click doesn't interfere.

/**
 * Whether a redraw would interrupt a text selection or a click.
 * @param {HTMLElement} node
 */
export function isInUse(node) {
  const selection = getSelection();
  return node.matches(":active") || (selection?.isCollapsed === false && node.contains(selection.anchorNode));
}

const POINTER_IDLE_SECONDS = 5;
let lastMove = -Infinity;
addEventListener("pointermove", (event) => (lastMove = event.timeStamp), { passive: true });

/**
 * Whether the pointer is over the node and has moved recently, so that the user may be about to click.
 * @param {HTMLElement} node
 */
export function isPointerActive(node) {
  return node.matches(":hover") && performance.now() - lastMove < POINTER_IDLE_SECONDS * 1000;
}

/** @param {Event} event */
export const elementOf = (event) => /** @type {HTMLElement} */ (event.target);

/**
 * Whether a click is on the row itself: not on one of its controls, and not to select text.
 * @param {Event} event
 */
export function isPlainClick(event) {
  return !elementOf(event).closest("a, button, input, label") && getSelection()?.isCollapsed !== false;
}
