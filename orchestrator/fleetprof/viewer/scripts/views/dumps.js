// A dump's stacks: each thread's, and for a batch each group's.

const { div, element, fill, button, functionName } = viewer.dom;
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

    const oneProcess = dumps.every((dump) => dump.process === dumps[0].process);

    function showFrom(start) {
      const page = dumps.slice(start, start + PAGE);
      root.append(...page.map((dump) => threadElement(dump, isFound, oneProcess)));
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

  function threadElement(dump, isFound, oneProcess) {
    const where = data.processes.length > 1 ? [data.processes[dump.process].name] : [];
    return stackCard({
      // If the groups above already show each stack, the threads start closed.
      open: oneProcess || !data.groups.length,
      title: dump.label,
      badge: element(
        "span",
        { class: dump.status === "idle" ? "fp-badge" : "fp-badge fp-active" },
        dump.status,
      ),
      notes: [...where, ...dump.notes],
      items: dump.frames.length
        ? dump.frames.map((frame) => frameElement(frame, isFound(frame)))
        : element("li", { class: "fp-muted" }, "Library code only"),
    });
  }

  return { root, show };
}

function stackCard({ open, title, badge, notes, items }) {
  const details = element("span", { class: "fp-muted" }, notes.filter(Boolean).join(" · "));
  const summary = element("summary", {}, element("strong", {}, title), badge, details);
  return element("details", { class: "fp-card", open: open && "" }, summary, element("ol", {}, items));
}

function frameElement(frame, found) {
  const locals = frame.locals.map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  return element(
    "li",
    { class: found && "fp-found" },
    functionName(frame),
    " ",
    element("span", { class: "fp-where", title: frame.file }, format.location(frame.short_file, frame.line)),
    locals.length > 0 && element("dl", {}, locals),
  );
}

/** A card for each deadlocked thread, then for each group. Null unless the data is a dump of several processes. */
function createGroups({ groups, processes, blocked }) {
  if (!groups.length || processes.length < 2) return null;
  const deadlocked = blocked.map((dump) =>
    stackCard({
      open: dump.process === blocked[0].process,
      title: dump.label,
      badge: element("span", { class: "fp-badge fp-odd" }, "blocked"),
      notes: [processes[dump.process].name, ...dump.notes],
      items: dump.frames.map((frame) => frameElement(frame, false)),
    }),
  );
  const cards = groups.map((group, index) =>
    stackCard({
      open: index < GROUPS_OPEN,
      title: group.title,
      badge: group.odd && element("span", { class: "fp-badge fp-odd" }, "odd"),
      notes: [group.members, group.thread],
      items: group.frames.map((frame) => frameElement(frame, false)),
    }),
  );
  const rest = cards.slice(GROUPS_SHOWN);
  const more = element("summary", {}, format.plural(rest.length, "more group"));
  return element(
    "section",
    { class: "fp-dumps", "aria-label": "Groups" },
    deadlocked,
    cards.slice(0, GROUPS_SHOWN),
    rest.length > 0 && element("details", {}, more, div("fp-dumps", rest)),
  );
}

/** What moved between repeated dumps, and the tree of where the ranks' stacks part. */
function createHang({ movement, tree }) {
  const card = (title, lines) =>
    element(
      "section",
      { class: "fp-card fp-report", "aria-label": title },
      element("h2", {}, title),
      element("pre", {}, lines.map((line) => element("span", {}, `${line}\n`))),
    );
  return [movement.length > 0 && card("Movement", movement), tree.length > 0 && card(tree[0], tree.slice(1))];
}

viewer.createHang = createHang;
viewer.stackCard = stackCard;
viewer.frameElement = frameElement;
viewer.createGroups = createGroups;
viewer.createDumps = createDumps;
