// The entry point: creates the viewer's components, and updates them when the state changes.

const { div, element, button, functionName } = viewer.dom;
const { format } = viewer;
const { NO_CHOICE } = viewer.choice;
// A change in any of these builds a new tree, so the old zoom no longer applies.
const SAMPLE_KEYS = ["process", "thread", "threadSearch", "time", "focus", "hideLibrary"];
const TREE_KEYS = [...SAMPLE_KEYS, "view"];
// With more stacks than this, the graph is shown before the table is added up.
const MANY_STACKS = 10_000;

/**
 * Shows `data` (the `viewer` format of a profile, a batch or a diff) in `container`.
 *
 * `options.state` is a flat object of strings, as last given to `options.onStateChange`. Its second
 * argument is true for a zoom, which the browser's Back should undo. `options.host` is a page with a service behind
 * it. It has what `createHeading` needs, `onChoice(params)`, and `load(params, signal)` for a part's data.
 * Returns `{setState, repaint, destroy}`. Call `repaint` after changing the page's `color-scheme`.
 */
function mount(container, data, options = {}) {
  if (data.verdict) return viewer.mountDiff(container, data, options);
  const profile = new viewer.profile.Profile(data);
  const select = (selected) => change({ selected });
  const toolbar = viewer.createToolbar(data, change);
  const timeline = viewer.createTimeline(data, (time) => change({ time }));
  const flame = viewer.createFlame({ onZoom: zoomTo });
  const table = viewer.createTable(profile, { onSort: sortBy, onSelect: selectAndReveal });
  const calls = viewer.createCalls(profile, {
    onSelect: select,
    onFocus: (fn) => change({ focus: viewer.profile.uniqueName(fn, data.functions) }),
  });
  const dumps = viewer.createDumps(data);
  const answer = viewer.createAnswer(data, {
    host: options.host,
    keepStill,
    // The status counts the tasks that a search has found.
    onDrawn: () => showGraph(),
    onClear: () => change({ ...NO_CHOICE, ...(filters.threadSearch && { search: "" }) }),
    onRow: revealRow,
    onProcess: (key) => change({ process: data.processes.findIndex((each) => each.key === key), thread: "" }),
    onFunction: revealNamed,
    onThread: chooseThread,
  });
  const { tasks } = answer;
  const toTasks = button({ onclick: () => tasks.root.scrollIntoView() }, "Go to the tasks");
  const status = element("span", { class: "fp-status", role: "status" });
  const reset = button({ onclick: () => change({ zoom: "" }) }, "Reset zoom");
  const legend = [{ name: "application", application: true }, { name: "library" }].map(functionName);
  const empty = element("p", { class: "fp-empty" });
  const footer = div("fp-footer", element("span", { class: "fp-legend" }, legend), status, toTasks, reset);
  const graph = element("section", { class: "fp-card fp-graph" }, toolbar.root, flame.root, empty, footer);
  const root = div(
    "fp-viewer",
    answer.heading,
    answer.groups,
    timeline.root,
    graph,
    answer.warnings,
    data.is_dump ? dumps.root : div("fp-columns", table.root, calls.root),
    !data.is_dump && tasks.root,
  );

  let state = {};
  let filters = {};
  let worksBelowAnswer = false;
  for (const type of ["pointerdown", "keydown", "input"]) {
    root.addEventListener(type, (event) => (worksBelowAnswer = !answer.heading.contains(event.target)), true);
  }
  let samples, rows, tree, matches, matchedValue, zoom;

  function change(changes) {
    const next = profile.filtersFor({ ...state, ...changes });
    const newTree = TREE_KEYS.some((key) => next[key] !== filters[key]);
    const isStep = next.zoom !== state.zoom;
    update({ ...state, ...(newTree && { zoom: "" }), ...changes });
    options.onStateChange?.(viewer.state.encode(state), isStep);
  }

  function zoomTo(node, strip) {
    const isCode = node.depth > 0 && !profile.functions[node.fn].synthetic;
    change({ zoom: tree.addressOf(node, strip), selected: isCode ? node.fn : -1 });
  }

  /** On a narrow screen the panel is below the table, off screen. */
  function selectAndReveal(fn) {
    select(fn);
    calls.root.scrollIntoView({ block: "nearest" });
  }

  /** The answer's height changes with the choice. The controls below it must stay under the user's hand. */
  function keepStill(redraw) {
    const before = graph.getBoundingClientRect().top;
    const isOnScreen = (timeline.root ?? graph).getBoundingClientRect().top < innerHeight;
    redraw();
    if (isOnScreen && worksBelowAnswer) scrollBy(0, graph.getBoundingClientRect().top - before);
  }

  /** The name has its file too, unless only minor library functions share it. */
  function revealNamed(name) {
    const isNamed = viewer.profile.namedBy(name);
    const named = data.functions.filter(isNamed);
    const exact = named.filter((each) => each.name === name);
    const fn = data.functions.indexOf(exact.find((each) => each.application) ?? exact[0] ?? named[0]);
    if (fn < 0 || data.is_dump) change({ search: data.functions[fn]?.name ?? name });
    else reveal(fn);
  }

  function revealRow({ name, file, short_file, line }) {
    if (data.is_dump) return change({ search: line ? `${short_file}:${line}` : name });
    // In a census, the path of a container's items is followed by their type.
    const isRow = data.is_census
      ? (each) => each.name === name || each.name.startsWith(`${name}: `)
      : (each) => each.name === name && each.file === file;
    const fn = data.functions.findIndex(isRow);
    if (fn < 0) change({ search: name });
    else reveal(fn);
  }

  /** A filter that hides the function is dropped, or the panel would show another function's lines. */
  function reveal(fn) {
    const isHidden = () => !samples.paths.some((path) => path.some((frame) => profile.functionOf[frame] === fn));
    if (state.hideLibrary && !data.functions[fn].application) change({ hideLibrary: false });
    if (isHidden()) change({ ...NO_CHOICE, search: "" });
    showTable();
    selectAndReveal(fn);
  }

  function chooseThread(id) {
    const { process, label } = data.threads.find((thread) => thread.id === id) ?? { process: -1, label: "" };
    change({ process: data.processes.length > 1 ? process : -1, thread: label });
  }

  function sortBy(sort) {
    change({ sort, reversed: sort === state.sort && !state.reversed });
  }

  /** Redoes only the work that depends on what changed. */
  function update(next) {
    const previous = filters;
    const changed = (...keys) => keys.some((key) => filters[key] !== previous[key]);
    [state, filters] = [next, profile.filtersFor(next)];

    const newSamples = changed(...SAMPLE_KEYS);
    if (newSamples) [samples, rows] = [profile.merged(filters), null];
    if (changed(...TREE_KEYS)) tree = buildTree();
    if (changed(...TREE_KEYS, "zoom")) zoom = tree.zoomAt(state.zoom);
    const newMatches = newSamples || changed("search");
    if (newMatches) {
      matches = profile.matches(filters.search);
      matchedValue = matches ? viewer.functions.matchedValue(samples, matches) : 0;
    }

    toolbar.show(state);
    timeline.show(state);
    if (newMatches) answer.show(filters);
    showGraph();
    if (data.is_dump) {
      if (newMatches) dumps.show(filters);
    } else if (!rows && samples.paths.length > MANY_STACKS) {
      // The next frame paints the graph, and the one after it the table.
      requestAnimationFrame(() => requestAnimationFrame(showTable));
    } else if (newMatches || changed("sort", "reversed")) {
      showTable();
    } else if (changed("selected")) {
      showSelected();
    }
  }

  function showTable() {
    rows ??= viewer.functions.totals(profile, samples);
    table.root.hidden = !samples.total;
    table.show(matches ? rows.filter((row) => matches.functions[row.fn]) : rows, samples.total, state);
    showSelected();
  }

  function buildTree() {
    if (state.view === "time") return new viewer.Tree(profile, profile.inTimeOrder(filters), true);
    return new viewer.Tree(profile, state.view === "inverted" ? viewer.profile.inverted(samples) : samples);
  }

  function showGraph() {
    toolbar.root.hidden = !profile.stacks.length;
    flame.root.hidden = footer.hidden = !samples.total;
    empty.hidden = samples.total > 0;
    empty.textContent = profile.stacks.length
      ? `The chosen threads have no samples${state.focus && " there"}${state.time && " in this stretch"}.`
      : data.when_empty;
    const zoomed = zoom.node.depth > 0 || zoom.strip;
    reset.disabled = !zoomed;
    toTasks.hidden = !tasks.found();
    const target = `${zoom.strip ? "part of " : ""}${profile.functions[zoom.node.fn]?.name ?? "all"}`;

    const amount = (value) => `${format.share(value, samples.total)} (${format.value(value, data.unit)})`;
    const facts = [
      matchedValue > 0 && `Matched ${amount(matchedValue)}`,
      tasks.found() > 0 && `Matched ${format.plural(tasks.found(), "group")} of tasks`,
      matches && !matchedValue && !tasks.found() && "No match",
      filters.threadSearch && `Only the threads that match: ${format.value(samples.total, data.unit)}`,
      zoomed && `Zoomed to ${target}: ${amount(zoom.value)}`,
    ];
    const hint = `${format.value(samples.total, data.unit)} in total. Click a box to zoom.`;
    status.textContent = facts.filter(Boolean).join(" · ") || hint;
    flame.show({ tree, zoom, matches: matches?.functions, inverted: state.view === "inverted" });
  }

  function showSelected() {
    const row = rows.find((each) => each.fn === state.selected) ?? table.first();
    table.select(row?.fn);
    calls.show(samples, row);
  }

  const setState = (encoded) => update(viewer.state.decode(encoded, data));
  const parts = { root, flame, setState, focusSearch: toolbar.focusSearch, onDestroy: answer.destroy };
  return viewer.attach(container, parts, options);
}

viewer.mount = mount;
