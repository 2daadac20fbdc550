// Adds a view to the page with its global listeners, and removes both when the view is destroyed.

function attach(container, { root, flame, setState, focusSearch, onDestroy }, options) {
  function focusSearchOnSlash(event) {
    if (event.key !== "/" || event.target.closest?.("input, textarea, select, [contenteditable]")) return;
    event.preventDefault();
    focusSearch();
  }

  const listeners = new AbortController();
  const { signal } = listeners;
  document.addEventListener("keydown", focusSearchOnSlash, { signal });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", flame.repaint, { signal });

  viewer.dom.fill(container, root);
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

viewer.attach = attach;
