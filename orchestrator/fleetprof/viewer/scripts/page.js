// Starts the viewer in the html export, and keeps its state in the URL's fragment.
(function (viewer) {
  "use strict";

  const stateInUrl = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

  function putInUrl(state) {
    try {
      history.replaceState(null, "", `#${new URLSearchParams(state)}`);
    } catch (error) {
      // Sandboxed pages may not touch their history, and Safari limits how often any page may.
      if (error.name !== "SecurityError") throw error;
    }
  }

  const data = JSON.parse(document.getElementById("profile").textContent);
  const options = { state: stateInUrl(), onStateChange: putInUrl };
  const mounted = viewer.mount(document.getElementById("viewer"), data, options);
  addEventListener("hashchange", () => mounted.setState(stateInUrl()));
})(globalThis.FleetprofViewer);
