// CPU and RSS over time. Dragging over a stretch chooses it, and its two handles adjust it.
//
// A span is `[first, end]` in slices, without the end. `chosen` is the user's stretch, and `visible` is the
// part that the plot is zoomed to.

import { button, div, element, fill } from "../dom.js";
import * as format from "../format.js";
import * as choice from "../model/choice.js";
import { slicesOf } from "../model/profile.js";

/** @type {{key: "cores" | "rss_bytes", name: string, floor: number, scale: (top: number) => string}[]} */
const SERIES = [
  {
    key: "cores",
    name: "CPU",
    floor: 1,
    scale: (top) => `${Number(top.toFixed(2))} core${top === 1 ? "" : "s"}`,
  },
  { key: "rss_bytes", name: "RSS", floor: 0, scale: (top) => format.value(top, "bytes") },
];
/** @type {Record<string, number>} */
const KEY_STEPS = { ArrowLeft: -1, ArrowRight: 1, PageDown: -10, PageUp: 10 };
/** @type {Record<string, number>} */
const KEY_ZOOMS = { "+": 1, "=": 1, "-": -1 };
const ZOOM_FACTOR = 3;
const FEWEST_VISIBLE = 5;
const HELP =
  "Timeline. Arrow keys move the chosen stretch, and with Shift they resize it. Plus and minus zoom.";

/** @param {number} value @param {number} low @param {number} high */
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
/** @param {number[]} span */
const lengthOf = ([first, end]) => end - first;
/** @param {(number | null)[]} values */
const recorded = (values) => values.filter((value) => value !== null);

/**
 * `onChoose` receives a stretch as the state's `time` holds it.
 * @param {Timeline} timeline
 * @param {(time: string) => void} onChoose
 */
export function createTimeline(timeline, onChoose) {
  const { slices } = timeline;
  const rows = SERIES.map((series) => ({
    ...series,
    values: /** @type {(number | null)[]} */ ([]),
    bars: div("fp-bars"),
    label: div("fp-series"),
  }));
  const brush = element("div", { class: "fp-brush", hidden: "" });
  const handles = ["Start", "End"].map((name, side) =>
    element("div", {
      class: "fp-handle",
      "data-side": side,
      tabindex: 0,
      role: "slider",
      "aria-label": `${name} of the stretch`,
      "aria-valuemin": 0,
      "aria-valuemax": slices,
    }),
  );
  const ticks = div("fp-ticks");
  const status = element("span", { class: "fp-stretch", role: "status" });
  /** @param {string} label @param {string} sign @param {() => void} onclick */
  const control = (label, sign, onclick) => button({ "aria-label": label, title: label, onclick }, sign);
  const [earlier, later] = [control("Earlier", "‹", () => pan(-1)), control("Later", "›", () => pan(1))];
  const zoomOut = control("Zoom the timeline out", "−", () => zoom(-1));
  const zoomIn = control("Zoom the timeline in", "+", () => zoom(1));
  const reset = button({ onclick: showWhole }, "Whole time");
  /** @type {HTMLElement} */
  const plot = element(
    "div",
    {
      class: "fp-plot",
      tabindex: 0,
      role: "group",
      "aria-label": HELP,
      onpointerdown: press,
      onpointermove: move,
      onpointerup: release,
      onpointercancel: cancel,
      onpointerleave: () => drag || describe(chosen),
      onkeydown: useKey,
    },
    rows.map((row) => [row.label, row.bars]),
    brush,
    handles,
  );
  plot.addEventListener("wheel", useWheel, { passive: false });
  const controls = div("fp-zoom", earlier, zoomOut, zoomIn, later, reset);
  const root = element(
    "section",
    { class: "fp-card fp-timeline" },
    plot,
    ticks,
    div("fp-footer", status, controls),
  );
  /** @type {number[] | null} */
  let chosen = null;
  let visible = [0, slices];
  /** @type {number} */
  let process;
  // Where each finger is, as a share of the plot's width. One drags, and two pinch.
  const pointers = new Map();
  /** @type {((position: number) => number[]) | null} While dragging: the span for a pointer position. */
  let drag = null;
  /** @type {{middle: number, apart: number, visible: number[]} | null} While pinching, how it began. */
  let pinch = null;

  /** @param {MouseEvent} event */
  function shareOf({ clientX }) {
    const { left, width } = plot.getBoundingClientRect();
    return (clientX - left) / width;
  }

  /** @param {MouseEvent} event */
  const positionOf = (event) => visible[0] + shareOf(event) * lengthOf(visible);
  /** @param {Event} event */
  const sideOf = (event) => handles.indexOf(/** @type {HTMLDivElement} */ (event.target));
  /** @param {number} position */
  const sliceAt = (position) => clamp(Math.floor(position), visible[0], visible[1] - 1);
  /** @param {number} position */
  const spanAt = (position) => [sliceAt(position), sliceAt(position) + 1];

  /**
   * A stretch with one of its edges moved.
   * @param {number[]} stretch
   * @param {number} side
   * @param {number} edge
   */
  function resized(stretch, side, edge) {
    const [first, end] = stretch;
    return side ? [first, clamp(edge, first + 1, slices)] : [clamp(edge, 0, end - 1), end];
  }

  /** @param {PointerEvent} event */
  function press(event) {
    if (event.button) return;
    plot.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, shareOf(event));
    const [side, start] = [sideOf(event), positionOf(event)];
    if (pointers.size > 1) {
      [drag, pinch] = [null, { ...fingers(), visible }];
      return paint(chosen);
    }
    const [anchor, stretch] = [sliceAt(start), chosen];
    drag =
      side < 0 || !stretch
        ? (position) => [Math.min(anchor, sliceAt(position)), Math.max(anchor, sliceAt(position)) + 1]
        : (position) =>
            resized(
              stretch,
              side,
              clamp(Math.round(stretch[side] + position - start), visible[0], visible[1]),
            );
    paint(drag(start));
  }

  function fingers() {
    const [one, other] = pointers.values();
    return { middle: (one + other) / 2, apart: Math.max(Math.abs(one - other), 0.02) };
  }

  /** @param {PointerEvent} event */
  function move(event) {
    if (pointers.has(event.pointerId)) pointers.set(event.pointerId, shareOf(event));
    if (drag) return paint(drag(positionOf(event)));
    if (!pinch) return event.pointerType === "mouse" && describe(spanAt(positionOf(event)));
    const [{ middle, apart }, length] = [fingers(), lengthOf(pinch.visible)];
    look(pinch.visible[0] + pinch.middle * length, middle, (length * pinch.apart) / apart);
  }

  /** @param {PointerEvent} event */
  function release(event) {
    const span = drag?.(positionOf(event));
    cancel(event);
    if (span) choose(span);
  }

  /** @param {PointerEvent} event */
  function cancel(event) {
    pointers.delete(event.pointerId);
    drag = pinch = null;
    paint(chosen);
  }

  /**
   * A touchpad's pinch arrives as the wheel with Ctrl.
   * @param {WheelEvent} event
   */
  function useWheel(event) {
    if (!event.ctrlKey || !event.deltaY) return;
    event.preventDefault();
    const step =
      Math.sign(event.deltaY) * Math.ceil(lengthOf(visible) * Math.min(Math.abs(event.deltaY) / 200, 0.3));
    look(positionOf(event), shareOf(event), lengthOf(visible) + step);
  }

  /** @param {KeyboardEvent} event */
  function useKey(event) {
    const [step, side] = [KEY_STEPS[event.key], sideOf(event)];
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key in KEY_ZOOMS) zoom(KEY_ZOOMS[event.key]);
    else if (event.key === "Escape" && !reset.disabled) showWhole();
    else if (!step) return;
    else if (!chosen) choose(spanAt(step > 0 ? 0 : slices));
    else if (side >= 0 || event.shiftKey) moveEdge(chosen, side === 0 ? 0 : 1, step);
    else moveStretch(chosen, clamp(step, -chosen[0], slices - chosen[1]));
    event.preventDefault();
    event.stopPropagation();
  }

  /** @param {number[]} stretch @param {number} side @param {number} step */
  function moveEdge(stretch, side, step) {
    const span = resized(stretch, side, stretch[side] + step);
    follow(span[side]);
    choose(span);
  }

  /** @param {number[]} stretch @param {number} step */
  function moveStretch(stretch, step) {
    const span = stretch.map((edge) => edge + step);
    follow(span[step > 0 ? 1 : 0]);
    choose(span);
  }

  /** @param {number[]} span */
  function choose([first, end]) {
    onChoose(end - first < slices ? `${first}-${end}` : "");
  }

  function showWhole() {
    look(0, 0, slices);
    onChoose("");
  }

  /**
   * Zooms to about `length` slices, with `position` at that share of the plot's width.
   * @param {number} position
   * @param {number} share
   * @param {number} length
   */
  function look(position, share, length) {
    const count = clamp(Math.round(length), Math.min(FEWEST_VISIBLE, slices), slices);
    const first = clamp(Math.round(position - share * count), 0, slices - count);
    visible = [first, first + count];
    drawBars();
    paint(chosen);
  }

  /**
   * Zooms around the chosen stretch. If there is none, zooming in goes to the busiest slice in view.
   * @param {number} direction
   */
  function zoom(direction) {
    const cores = rows[0].values.slice(...visible);
    const busiest = visible[0] + cores.indexOf(Math.max(0, ...recorded(cores)));
    const chosenInView = chosen && chosen[0] < visible[1] && chosen[1] > visible[0] ? chosen : null;
    const around = chosenInView ?? (direction > 0 && busiest >= visible[0] ? spanAt(busiest) : visible);
    look((around[0] + around[1]) / 2, 0.5, lengthOf(visible) / ZOOM_FACTOR ** direction);
  }

  /** @param {number} direction */
  const pan = (direction) => look(visible[0] + (direction * lengthOf(visible)) / 2, 0, lengthOf(visible));

  /** @param {number} edge */
  function follow(edge) {
    if (edge < visible[0] || edge > visible[1]) look(edge, edge < visible[0] ? 0 : 1, lengthOf(visible));
  }

  /** @param {number[] | null} span */
  function paint(span) {
    /** @param {number} edge */
    const percent = (edge) => (100 * (clamp(edge, visible[0], visible[1]) - visible[0])) / lengthOf(visible);
    brush.hidden = !span || span[1] <= visible[0] || span[0] >= visible[1];
    if (span) brush.style.inset = `0 ${100 - percent(span[1])}% 0 ${percent(span[0])}%`;
    handles.forEach((handle, side) => {
      const isInView = span && span[side] >= visible[0] && span[side] <= visible[1];
      // The keyboard focus would be lost with the handle.
      if (!isInView && document.activeElement === handle) plot.focus({ preventScroll: true });
      handle.hidden = !isInView;
      if (!isInView) return;
      handle.style.left = `${percent(span[side])}%`;
      handle.setAttribute("aria-valuenow", String(span[side]));
      handle.setAttribute("aria-valuetext", `${choice.clock(timeline, span[side])} UTC`);
    });
    earlier.disabled = visible[0] === 0;
    later.disabled = visible[1] === slices;
    zoomIn.disabled = lengthOf(visible) <= FEWEST_VISIBLE;
    zoomOut.disabled = lengthOf(visible) === slices;
    reset.disabled = !chosen && zoomOut.disabled;
    describe(span);
  }

  /** @param {number[] | null} span */
  function describe(span) {
    const told = span ?? visible;
    const [cores, sizes] = rows.map((row) => recorded(row.values.slice(...told)));
    const facts = [
      choice.stretchInWords(timeline, told),
      cores.length
        ? `${(cores.reduce((sum, each) => sum + each) / cores.length).toFixed(2)} cores`
        : "not recorded",
      sizes.length > 0 && `RSS up to ${format.value(Math.max(...sizes), "bytes")}`,
      !span && "Drag over a stretch to show only that.",
    ];
    status.textContent = facts.filter(Boolean).join(" · ");
  }

  /** Over several processes, a slice's value is their sum. */
  function addUp() {
    for (const row of rows) {
      const lists = timeline[row.key].filter((_, number) => process < 0 || number === process);
      row.values = Array.from({ length: slices }, (_, slice) => {
        const readings = recorded(lists.map((list) => list[slice]));
        return readings.length ? readings.reduce((sum, value) => sum + value) : null;
      });
    }
  }

  function drawBars() {
    const whose = process < 0 && timeline.cores.length > 1 ? "all processes" : "the process";
    for (const row of rows) {
      const top = Math.max(row.floor, ...recorded(row.values));
      const scale = element("span", {}, `on a scale from 0 to ${row.scale(top)}`);
      fill(row.label, element("strong", {}, row.name), ` of ${whose}, `, scale);
      const bars = row.values.slice(...visible).map((value) => {
        const bar = element("span", { class: value === null && "fp-gap" });
        bar.style.height = `${value === null ? 100 : (100 * value) / top}%`;
        return bar;
      });
      fill(row.bars, bars);
    }
    fill(
      ticks,
      visible.map((edge) => element("span", {}, choice.clock(timeline, edge))),
    );
  }

  /** @param {State} state */
  function show(state) {
    if (state.process !== process) {
      ({ process } = state);
      addUp();
      drawBars();
    }
    chosen = state.time ? slicesOf(state.time) : null;
    paint(chosen);
  }

  return { root, show };
}
