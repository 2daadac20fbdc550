// Adds a view to the page with its global listeners, and removes both when the view is destroyed.

import { fill } from "./dom.js";

/**
 * @param {HTMLElement} container
 * @param {{
 *   root: HTMLElement,
 *   flame: {repaint(): void, destroy(): void},
 *   setState(encoded?: Strings): void,
 *   focusSearch(): void,
 *   onDestroy?(): void,
 * }} view
 * @param {MountOptions} options
 */
export function attach(container, { root, flame, setState, focusSearch, onDestroy }, options) {
  /** @param {KeyboardEvent} event */
  function focusSearchOnSlash(event) {
    const isTyping =
      event.target instanceof Element && event.target.closest("input, textarea, select, [contenteditable]");
    if (event.key !== "/" || isTyping) return;
    event.preventDefault();
    focusSearch();
  }

  const listeners = new AbortController();
  const { signal } = listeners;
  document.addEventListener("keydown", focusSearchOnSlash, { signal });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", flame.repaint, { signal });

  fill(container, root);
  setState(options.state);
  return {
    setState,
    repaint: flame.repaint,
    destroy() {
      listeners.abort();
      flame.destroy();
      onDestroy?.();
      root.remove();
    },
  };
}
