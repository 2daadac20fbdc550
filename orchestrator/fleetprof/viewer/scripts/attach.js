// What every mounted view needs from the page around it, and gives back when it is destroyed.
(function (viewer) {
  "use strict";

  function attach(container, { root, flame, setState, focusSearch }, options) {
    function focusSearchOnSlash(event) {
      if (event.key !== "/" || event.target.closest?.("input, textarea, select, [contenteditable]")) return;
      event.preventDefault();
      focusSearch();
    }

    const listening = new AbortController();
    const { signal } = listening;
    document.addEventListener("keydown", focusSearchOnSlash, { signal });
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", flame.repaint, { signal });

    viewer.dom.fill(container, root);
    setState(options.state);
    return {
      setState,
      repaint: flame.repaint,
      destroy() {
        listening.abort();
        flame.destroy();
        root.remove();
      },
    };
  }

  viewer.attach = attach;
})(globalThis.FleetprofViewer);
