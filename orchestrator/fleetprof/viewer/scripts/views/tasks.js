// The groups of suspended asyncio tasks and greenlets: the causes first, and then the largest.

const { div, element, fill } = viewer.dom;
const { format, stackCard, frameElement, badges, causesFirst } = viewer;
const GROUPS_SHOWN = 5;

function createTasks(isDump) {
  const root = element("section", { class: "fp-dumps fp-tasks", "aria-label": "Tasks" });
  let found = 0;

  function show({ tasks, processes }, state) {
    const [isFound, isSearch] = [viewer.profile.foundBy(state.search), state.search.trim() !== ""];
    const isShown = (frame) => frame.application || !state.hideLibrary;
    // As in the API: a suspended task is on no thread, and tasks are read only at the end of a capture.
    const isLeftOut = state.thread || state.threadSearch || state.time;
    const isPart = state.process >= 0 && processes.length > 1;
    const share = ({ counts }) =>
      isPart &&
      Object.keys(counts).length > 1 &&
      `${counts[state.process]} of them in ${processes[state.process].name}`;
    const cards = causesFirst(isLeftOut ? [] : tasks.groups)
      .filter((group) => !isPart || state.process in group.counts)
      .filter(viewer.profile.passesThrough(state.focus))
      .filter(isSearch ? viewer.profile.tasksFoundBy(state.search) : () => true)
      .map((group, index) =>
        stackCard({
          open: isSearch || (isDump && index === 0),
          title: group.title,
          badge: badges(group.labels),
          // The names are of the first process's tasks.
          notes: share(group) ? [share(group)] : group.notes,
          items: group.frames.filter(isShown).map((frame) => frameElement(frame, isFound(frame))),
        }),
      );
    found = isSearch ? cards.length : 0;
    const folded = isLeftOut || isPart || isSearch || state.focus ? [] : tasks.folded;
    const rest = cards.slice(GROUPS_SHOWN);
    const more = element("summary", {}, format.plural(rest.length, "more group"));
    root.hidden = !cards.length && !(isDump && folded.length);
    fill(
      root,
      element("h2", {}, isDump ? "Tasks" : "Tasks at the end of the capture"),
      cards.slice(0, GROUPS_SHOWN),
      rest.length > 0 && element("details", {}, more, div("fp-dumps", rest)),
      folded.map((text) => element("p", { class: "fp-muted" }, `${text}.`)),
    );
  }

  return { root, show, found: () => found };
}

viewer.createTasks = createTasks;
