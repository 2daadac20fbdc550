// A dump's stacks: each thread's, and for a batch each group's.
(function (viewer) {
  "use strict";

  const { element, fill, button, functionName } = viewer.dom;
  const { format } = viewer;
  const PAGE = 50;
  const GROUPS_OPEN = 3;
  const GROUPS_SHOWN = 8;

  function createDumps(data) {
    const root = element("section", { class: "fp-dumps", "aria-label": "Threads" });

    function show(state) {
      const isFound = viewer.profile.foundBy(state.search);
      const isShown = (frame) => frame.application || !state.hideLibrary;
      const dumps = data.dumps
        .filter(viewer.profile.chosenBy(state))
        .map((dump) => ({ ...dump, frames: dump.frames.filter(isShown) }))
        .filter((dump) => !state.search.trim() || dump.frames.some(isFound));

      const alone = dumps.every((dump) => dump.process === dumps[0].process);

      function showFrom(start) {
        const page = dumps.slice(start, start + PAGE);
        root.append(...page.map((dump) => threadElement(dump, isFound, alone)));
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

    function threadElement(dump, isFound, alone) {
      const where = data.processes.length > 1 ? [data.processes[dump.process].name] : [];
      return element(
        "details",
        // Where groups show each stack once, the same ones again would only be in the way.
        { class: "fp-card", open: (alone || !data.groups.length) && "" },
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

    return { root, show };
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

  /** Each stack that processes share, once. Null unless the data is a dump of several processes. */
  function createGroups({ groups, processes }) {
    if (!groups.length || processes.length < 2) return null;
    const groupElement = (group, index) =>
      element(
        "details",
        { class: "fp-card", open: index < GROUPS_OPEN && "" },
        element(
          "summary",
          {},
          element("strong", {}, group.title),
          group.odd && element("span", { class: "fp-badge fp-odd" }, "odd"),
          element("span", { class: "fp-muted" }, [group.members, group.thread].filter(Boolean).join(" · ")),
        ),
        element(
          "ol",
          {},
          group.frames.map((frame) => frameElement(frame, false)),
        ),
      );
    const cards = groups.map(groupElement);
    const rest = cards.slice(GROUPS_SHOWN);
    const more = element("summary", {}, format.plural(rest.length, "more group"));
    return element(
      "section",
      { class: "fp-dumps", "aria-label": "Groups" },
      cards.slice(0, GROUPS_SHOWN),
      rest.length > 0 && element("details", {}, more, element("div", { class: "fp-dumps" }, rest)),
    );
  }

  viewer.createGroups = createGroups;
  viewer.createDumps = createDumps;
})(globalThis.FleetprofViewer);
