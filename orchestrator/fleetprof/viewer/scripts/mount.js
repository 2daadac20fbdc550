// The entry point: creates the viewer's components, and updates them when the state changes.

const { div, element, button, functionName } = viewer.dom;
const { format } = viewer;
// A change in any of these builds a new tree, so the old zoom no longer applies.
const SAMPLE_KEYS = ["process", "thread", "threadSearch", "time", "hideLibrary"];
const TREE_KEYS = [...SAMPLE_KEYS, "view"];
// With more stacks than this, the graph is shown before the table is added up.
const MANY_STACKS = 10_000;

/**
 * Shows `data` (the `viewer` format of a profile, a batch or a diff) in `container`.
 *
 * `options.state` is a flat object of strings, as last given to `options.onStateChange`. Its second
 * argument is true for a zoom, which the browser's Back should undo. `options.host` is for `createHeading`.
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
  const calls = viewer.createCalls(profile, { onSelect: select });
  const dumps = viewer.createDumps(data);
  const tasks = viewer.createTasks(data);
  const status = element("span", { class: "fp-status", role: "status" });
  const reset = button({ onclick: () => change({ zoom: "" }) }, "Reset zoom");
  const legend = [{ name: "application", application: true }, { name: "library" }].map(functionName);
  const empty = element("p", { class: "fp-empty" });
  const footer = div("fp-footer", element("span", { class: "fp-legend" }, legend), status, reset);
  const root = div(
    "fp-viewer",
    viewer.createHeading(data, {
      host: options.host,
      onProcess: (process) => change({ process, thread: "" }),
      onFunction: reveal,
      onThread: (search) => change({ search }),
      ownCode: viewer.createApplication(data, { onSelect: data.is_dump ? searchFor : selectAndReveal }),
    }),
    viewer.createHang(data),
    data.is_dump && tasks.root,
    viewer.createGroups(data),
    timeline.root,
    element("section", { class: "fp-card fp-graph" }, toolbar.root, flame.root, empty, footer),
    viewer.createWarnings(data, options.host),
    viewer.createTypes(data),
    data.is_dump ? dumps.root : div("fp-columns", table.root, calls.root),
    !data.is_dump && tasks.root,
  );

  let state = {};
  let filters = {};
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

  function reveal(name) {
    const fn = data.functions.findIndex((each) => each.name === name);
    if (fn < 0 || data.is_dump) change({ search: name });
    else selectAndReveal(fn);
  }

  function searchFor(fn) {
    change({ search: data.functions[fn].name });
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
    showGraph();
    if (newMatches) tasks.show(filters);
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
      ? `The chosen threads have no samples${state.time && " in this stretch"}.`
      : data.when_empty;
    const zoomed = zoom.node.depth > 0 || zoom.strip;
    reset.disabled = !zoomed;
    const target = `${zoom.strip ? "part of " : ""}${profile.functions[zoom.node.fn]?.name ?? "all"}`;

    const amount = (value) => `${format.share(value, samples.total)} (${format.value(value, data.unit)})`;
    const facts = [
      matches && (matchedValue ? `Matched ${amount(matchedValue)}` : "No match"),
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
  return viewer.attach(container, { root, flame, setState, focusSearch: toolbar.focusSearch }, options);
}

viewer.mount = mount;
