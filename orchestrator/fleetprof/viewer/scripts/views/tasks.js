// The groups of suspended asyncio tasks and greenlets: the causes first, and then the largest.

const { div, element, fill } = viewer.dom;
const { format, stackCard, frameElement, badges, causesFirst } = viewer;
const GROUPS_SHOWN = 5;

function createTasks({ tasks, is_dump }) {
  const root = element("section", { class: "fp-dumps fp-tasks", "aria-label": "Tasks" });

  function show(state) {
    const isFound = viewer.profile.foundBy(state.search);
    const isShown = (frame) => frame.application || !state.hideLibrary;
    const cards = causesFirst(tasks.groups)
      .filter((group) => !state.search.trim() || group.frames.some(isFound))
      .map((group, index) =>
        stackCard({
          open: is_dump && index === 0,
          title: group.title,
          badge: badges(group.labels),
          notes: group.notes,
          items: group.frames.filter(isShown).map((frame) => frameElement(frame, isFound(frame))),
        }),
      );
    const rest = cards.slice(GROUPS_SHOWN);
    const more = element("summary", {}, format.plural(rest.length, "more group"));
    root.hidden = !tasks.groups.length && !(is_dump && tasks.folded.length);
    fill(
      root,
      element("h2", {}, is_dump ? "Tasks" : "Tasks at the end of the capture"),
      cards.slice(0, GROUPS_SHOWN),
      rest.length > 0 && element("details", {}, more, div("fp-dumps", rest)),
      tasks.folded.map((text) => element("p", { class: "fp-muted" }, `${text}.`)),
    );
  }

  return { root, show };
}

viewer.createTasks = createTasks;
