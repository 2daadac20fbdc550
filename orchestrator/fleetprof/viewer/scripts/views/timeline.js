// CPU and RSS over time. Dragging over a stretch narrows the flame graph and the tables to it.

const { div, element, button } = viewer.dom;
const { format } = viewer;
const SERIES = [
  { key: "cores", name: "CPU", floor: 1, text: (cores) => `${cores.toFixed(2)} cores` },
  { key: "rss_bytes", name: "RSS", floor: 0, text: (size) => format.value(size, "bytes") },
];
const KEY_STEPS = { ArrowLeft: -1, ArrowRight: 1 };

/** `onChoose` receives a stretch as the state's `time` holds it. */
function createTimeline({ timeline }, onChoose) {
  if (!timeline) return { root: null, show() {} };
  const { slices } = timeline;
  const rows = SERIES.map((series) => ({ ...series, bars: div("fp-bars"), label: div("fp-series") }));
  const brush = element("div", { class: "fp-brush", hidden: "" });
  const status = element("span", { class: "fp-stretch", role: "status" });
  const reset = button({ onclick: () => onChoose("") }, "Whole time");
  const plot = element(
    "div",
    {
      class: "fp-plot",
      tabindex: 0,
      role: "group",
      "aria-label": "Timeline. Arrow keys move the chosen stretch, and with Shift they resize it.",
      onpointerdown: startDrag,
      onpointermove: (event) => (anchor === null ? describe(spanOf(event)) : paint(spanOf(event))),
      onpointerup: endDrag,
      onpointercancel: cancelDrag,
      onpointerleave: () => anchor === null && describe(chosen),
      onkeydown: moveWithKeys,
    },
    rows.map((row) => row.bars),
    brush,
  );
  const root = element("section", { class: "fp-card fp-timeline" }, [
    div("fp-axes", div("fp-names", rows.map((row) => row.label)), plot),
    div("fp-footer", status, reset),
  ]);
  // The chosen stretch as its first slice and its end, and the slice at which a drag began.
  let [chosen, anchor, process] = [null, null, undefined];

  function spanOf(event) {
    const { left, width } = plot.getBoundingClientRect();
    const slice = Math.min(Math.max(Math.floor(((event.clientX - left) / width) * slices), 0), slices - 1);
    return [Math.min(anchor ?? slice, slice), Math.max(anchor ?? slice, slice) + 1];
  }

  function startDrag(event) {
    if (event.button) return;
    [anchor] = spanOf(event);
    plot.setPointerCapture(event.pointerId);
    paint(spanOf(event));
  }

  function endDrag(event) {
    if (anchor === null) return;
    const span = spanOf(event);
    anchor = null;
    choose(span);
  }

  function cancelDrag() {
    anchor = null;
    paint(chosen);
  }

  function moveWithKeys(event) {
    const step = KEY_STEPS[event.key];
    if (!step && !(event.key === "Escape" && chosen)) return;
    event.preventDefault();
    event.stopPropagation();
    if (!step) return onChoose("");
    if (!chosen) return choose(step > 0 ? [0, 1] : [slices - 1, slices]);
    const [first, end] = [chosen[0] + (event.shiftKey ? 0 : step), chosen[1] + step];
    if (first >= 0 && first < end && end <= slices) choose([first, end]);
  }

  function choose([first, end]) {
    onChoose(end - first < slices ? `${first}-${end}` : "");
  }

  function paint(span) {
    brush.hidden = !span;
    if (span) brush.style.inset = `0 ${100 - (100 * span[1]) / slices}% 0 ${(100 * span[0]) / slices}%`;
    describe(span);
  }

  function describe(span) {
    const [first, end] = span ?? [0, slices];
    const clock = (slice) => format.utc(Date.parse(timeline.started_at) + slice * timeline.slice_seconds * 1000);
    const [cores, sizes] = rows.map((row) => row.values.slice(first, end).filter((value) => value !== null));
    const facts = [
      `${clock(first).slice(11, 19)} to ${clock(end).slice(11)}`,
      cores.length ? rows[0].text(cores.reduce((sum, each) => sum + each) / cores.length) : "not recorded",
      sizes.length > 0 && `RSS up to ${rows[1].text(Math.max(...sizes))}`,
      !span && "Drag over a stretch to show only that.",
    ];
    status.textContent = facts.filter(Boolean).join(" · ");
  }

  /** Over several processes, a slice's value is their sum. */
  function drawBars() {
    for (const row of rows) {
      const lists = timeline[row.key].filter((_, number) => process < 0 || number === process);
      row.values = Array.from({ length: slices }, (_, slice) =>
        lists.reduce((sum, list) => (list[slice] === null ? sum : (sum ?? 0) + list[slice]), null),
      );
      const top = Math.max(row.floor, ...row.values);
      viewer.dom.fill(row.label, element("strong", {}, row.name), element("span", {}, row.text(top)));
      const bars = row.values.map((value) => {
        const bar = element("span", { class: value === null && "fp-gap" });
        bar.style.height = `${value === null ? 100 : (100 * value) / top}%`;
        return bar;
      });
      viewer.dom.fill(row.bars, bars);
    }
  }

  function show(state) {
    if (state.process !== process) {
      ({ process } = state);
      drawBars();
    }
    chosen = state.time ? viewer.profile.slicesOf(state.time) : null;
    reset.disabled = !chosen;
    paint(chosen);
  }

  return { root, show };
}

viewer.createTimeline = createTimeline;
