// The table of APIs, workers or agents. A row opens to show all of that part's statistics.

import { muted } from "../../lib/controls.js";
import { printable } from "../../lib/text.js";
import { cell, facts, listingCard, status, table, when } from "../../lib/widgets.js";
import { button, div, element } from "../../viewer/scripts/dom.js";
import { bytes, count, delay, roughTime } from "../../viewer/scripts/format.js";
import { sparkline } from "./sparkline.js";

const SERIES = {
  loop_duration: "Loop",
  event_loop_delay: "Event-loop delay",
  queue_wait: "Queue wait",
  heartbeat_delay: "Heartbeat delay",
};
const SERIES_NAMES = /** @type {(keyof typeof SERIES)[]} */ (Object.keys(SERIES));
// The chart's scale is at least this, so that tiny delays look flat.
const CHART_FLOOR_SECONDS = 0.02;
const MEASURES = /** @type {const} */ (["mean", "stddev", "min", "p95", "max"]);

/** @param {api.Part} part */
const keyOf = (part) => `${part.type}:${part.id}`;
// An API's or a worker's id is random, so its host and pid are shown instead.
/** @param {api.Part} part */
const nameOf = ({ type, id, host, pid }) => printable(type === "agent" || !host ? id : `${host}, pid ${pid}`);
/** @param {api.Statistics} series */
const chart = (series) => sparkline(series.recent, CHART_FLOOR_SECONDS, delay);

/**
 * @param {string} title
 * @param {api.Part[]} parts
 * @param {{opened: string, onOpen(part: string): void}} options
 */
export function partsTable(title, parts, { opened, onOpen }) {
  const shown = SERIES_NAMES.filter((name) => parts.some((part) => part[name].count));
  const columns = [
    [title, "wide"],
    ["Status"],
    ...shown.map((name, index) => [`${SERIES[name]}, p95`, index ? "number desktop" : "number"]),
    ["In flight", "number desktop"],
    ["Memory", "number desktop"],
    ["Up", "number desktop"],
  ];
  const rows = parts.map((part) => {
    const open = keyOf(part) === opened;
    const isOnline = part.status === "online";
    const about = {
      class: "fp-link opener",
      "aria-expanded": String(open),
      "data-key": keyOf(part),
      "data-row": "",
    };
    const figures = shown.map((name, index) =>
      cell(
        index ? "number desktop" : "number",
        div("reading", [chart(part[name]), element("span", {}, delay(part[name].p95))]),
      ),
    );
    return [
      element("tr", {}, [
        cell("wide", button({ ...about, onclick: () => onOpen(open ? "" : keyOf(part)) }, nameOf(part))),
        cell(null, status(part.status), !isOnline && div("fp-muted", when(part.last_seen_at))),
        figures,
        cell("number desktop", count(part.calls_in_flight)),
        cell("number desktop", bytes(part.memory_bytes)),
        cell("number desktop", part.uptime === null || !isOnline ? "" : roughTime(part.uptime)),
      ]),
      open &&
        element("tr", {}, element("td", { colspan: columns.length, class: "opened" }, statistics(part))),
    ];
  });
  return listingCard(table(title, columns, element("tbody", {}, rows)));
}

/** @param {api.Part} part */
function statistics(part) {
  const [loop, ...others] = SERIES_NAMES.map((name) => ({ label: SERIES[name], each: part[name] }));
  const phases = Object.entries(part.phases).map(([name, each]) => ({
    label: muted(`└ ${printable(name)}`),
    each,
  }));
  const series = [loop, ...phases, ...others].filter(({ each }) => each.count);
  /** @param {string} name */
  const style = (name) => (["p95", "max"].includes(name) ? "number" : "number desktop");
  const columns = [
    ["", "wide"],
    ["", "desktop"],
    ["count", "number desktop"],
    ...MEASURES.map((name) => [name, style(name)]),
  ];
  const rows = series.map(({ label, each }) =>
    element("tr", {}, cell("wide", label), cell("desktop", chart(each)), cell("number desktop", each.count), [
      MEASURES.map((name) => cell(style(name), delay(each[name]))),
    ]),
  );
  return div("statistics", [
    facts({
      Id: printable(part.id),
      Where: printable([part.host, part.pid && `pid ${part.pid}`].filter(Boolean).join(", ")),
      Version: printable(part.version),
      Started: part.started_at && when(part.started_at),
      "Last seen": when(part.last_seen_at),
      "Stopped by": printable(part.stopped_by),
      Loops:
        part.loops_per_second && `${count(part.loop_count)}, ${part.loops_per_second.toFixed(1)} a second`,
      "Last loop": part.last_loop_at && when(part.last_loop_at),
      Sleep: part.actual_sleep && `${delay(part.actual_sleep)}, of ${delay(part.expected_sleep)} expected`,
      "asyncio tasks": part.asyncio_tasks && count(part.asyncio_tasks),
    }),
    rows.length > 0 && table("Statistics", columns, element("tbody", {}, rows)),
  ]);
}
