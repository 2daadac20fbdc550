// Each thread's stack, for a dump.
(function (viewer) {
  "use strict";

  const { element, fill, button, functionName } = viewer.dom;
  const { format } = viewer;
  const PAGE = 50;

  function createDumps(data) {
    const root = element("section", { class: "fp-dumps", "aria-label": "Threads" });

    function show(state) {
      const isFound = viewer.profile.foundBy(state.search);
      const isShown = (frame) => frame.application || !state.hideLibrary;
      const dumps = data.dumps
        .filter(viewer.profile.chosenBy(state))
        .map((dump) => ({ ...dump, frames: dump.frames.filter(isShown) }))
        .filter((dump) => !state.search.trim() || dump.frames.some(isFound));

      function showFrom(start) {
        root.append(...dumps.slice(start, start + PAGE).map((dump) => threadElement(dump, isFound)));
        const left = dumps.length - start - PAGE;
        if (left <= 0) return;
        const onclick = (event) => {
          event.currentTarget.remove();
          showFrom(start + PAGE);
        };
        root.append(button({ onclick }, `Show more (${format.plural(left, "thread")} left)`));
      }

      fill(root);
      showFrom(0);
    }

    function threadElement(dump, isFound) {
      const where = data.processes.length > 1 ? [data.processes[dump.process].name] : [];
      return element(
        "details",
        { class: "fp-card", open: "" },
        element(
          "summary",
          {},
          element("strong", {}, dump.label),
          element("span", { class: dump.status === "idle" ? "fp-badge" : "fp-badge fp-active" }, dump.status),
          element("span", { class: "fp-muted" }, [...where, ...dump.notes].join(" · ")),
        ),
        element(
          "ol",
          {},
          dump.frames.map((frame) => frameElement(frame, isFound(frame))),
          !dump.frames.length && element("li", { class: "fp-muted" }, "Library code only"),
        ),
      );
    }

    function frameElement(frame, found) {
      const locals = frame.locals.map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
      return element(
        "li",
        { class: found && "fp-found" },
        functionName(frame),
        " ",
        element(
          "span",
          { class: "fp-where", title: frame.file },
          format.location(frame.short_file, frame.line),
        ),
        locals.length > 0 && element("dl", {}, locals),
      );
    }

    return { root, show };
  }

  viewer.createDumps = createDumps;
})(globalThis.FleetprofViewer);
