// The table of processes. Rows are reused between refreshes, to keep the focus and selected text.

import { pageUrl } from "../../lib/address.js";
import { checkbox, muted } from "../../lib/controls.js";
import { isPlainClick } from "../../lib/interaction.js";
import { pairs, printable, secondsSince, shortCommand } from "../../lib/text.js";
import { cell, chips, status, table, when } from "../../lib/widgets.js";
import { button, element, fill } from "../../viewer/scripts/dom.js";
import { bytes, count, plural, roughTime, utc } from "../../viewer/scripts/format.js";

/** @typedef {{root: HTMLElement, update(row: FleetRow): void}} RowView */

const PAGE = 150;
const DEEPEST_INDENT = 8;
const HOT_CORES = 0.5;
const NEAR_LIMIT = 0.85;
/** @param {number | null} share */
const cores = (share) => (share === null ? "" : `${(100 * share).toFixed(0)}%`);
/** @param {api.Process[]} processes @param {"cpu_share" | "rss_bytes"} name */
const sum = (processes, name) => processes.reduce((total, process) => total + (process[name] ?? 0), 0);

/**
 * `chosen` is the set of chosen process keys.
 * @param {{
 *   chosen: Set<string>,
 *   canChoose: boolean,
 *   onChoose(): void,
 *   onEnter(): void,
 *   onSort(sort: string): void,
 *   onLabel(pair: string): void,
 * }} options
 */
export function createProcessTable({ chosen, canChoose, onChoose, onEnter, onSort, onLabel }) {
  const body = element("tbody", {});
  const all = pickBox("Choose every matching process", () => shown.matching);
  /** @param {string} sort @param {string} label @param {string} title */
  const sorter = (sort, label, title) => button({ value: sort, title, onclick: () => onSort(sort) }, label);
  const sorters = [
    sorter("cpu", "CPU", "Percent of one core. Click to sort the whole fleet by it."),
    sorter("rss", "RSS", "Resident memory. Click to sort the whole fleet by it."),
    sorter("age", "Age", "Click to sort the whole fleet by it."),
  ];
  const columns = [
    [all, "pick"],
    ["PID", "number"],
    ["Command", "wide"],
    ["User", "desktop"],
    ["Python", "desktop"],
    [sorters[0], "number"],
    [sorters[1], "number"],
    [sorters[2], "number desktop"],
  ];
  const more = button({ class: "more", onclick: showMore });
  const listing = table("Processes", columns, body, { folding: true });
  /** @type {Map<string, RowView>} */
  let rowsByKey = new Map();
  let limit = PAGE;
  /** @type {{rows: FleetRow[], matching: api.Process[], sort: string}} */
  let shown;
  let anchor = "";

  /** @param {string} label @param {() => api.Process[]} members */
  function pickBox(label, members) {
    if (!canChoose) return null;
    const box = checkbox({
      "aria-label": label,
      onclick: (event) => choose(members(), box.checked, event.shiftKey),
      onkeydown: (event) => event.key === "Enter" && enter(members()),
    });
    return box;
  }

  /** @param {api.Process[]} members */
  function enter(members) {
    // If every chosen process has exited or is hidden by the search, Enter takes the focused row instead.
    if (members.length === 1 && !shown.matching.some((process) => chosen.has(process.process_key))) {
      chosen.clear();
      choose(members, true, false);
    }
    onEnter();
  }

  /** @param {api.Process[]} processes @param {boolean} on @param {boolean} range */
  function choose(processes, on, range) {
    const order = shown.rows.flatMap((row) => ("process" in row ? row.process.process_key : []));
    let keys = processes.map((process) => process.process_key);
    const ends = [order.indexOf(anchor), order.indexOf(keys[0])].sort((a, b) => a - b);
    if (range && keys.length === 1 && ends[0] >= 0) keys = order.slice(ends[0], ends[1] + 1);
    else anchor = keys[0];
    for (const key of keys) chosen[on ? "add" : "delete"](key);
    onChoose();
  }

  /** @param {HTMLInputElement | null} box @param {api.Process[]} processes */
  function updateCheckbox(box, processes) {
    if (!box) return;
    const picked = processes.filter((process) => chosen.has(process.process_key)).length;
    box.checked = picked > 0 && picked === processes.length;
    box.indeterminate = picked > 0 && !box.checked;
    box.disabled = !processes.length;
  }

  /** @param {NodeRow} row */
  function nodeRow({ node: { node_id: id } }) {
    /** @type {api.Process[]} */
    let members;
    const box = pickBox(`Choose every matching process on ${id}`, () => members);
    const [about, cpu, rss] = [
      element("th", { colspan: 2, scope: "rowgroup" }),
      cell("number"),
      cell("number"),
    ];
    const cells = [cell("pick", box), about, cell("desktop"), cell("desktop"), cpu, rss, cell("desktop")];
    /** @param {NodeRow} row */
    function update({ node, members: now }) {
      members = now;
      updateCheckbox(box, members);
      const offline = node.status !== "online";
      redraw(about, [node.status, pairs(node.labels), members.length, offline && node.last_seen_at], () => [
        element("strong", {}, id),
        offline ? status(node.status, [`${node.status}, last seen `, when(node.last_seen_at)]) : null,
        (members.length > 0 || !offline) && muted(plural(members.length, "process")),
        ...chips(node.labels, onLabel),
        element("a", { href: pageUrl("history", { node: id }), class: "aside" }, "history"),
      ]);
      cpu.textContent = members.length ? cores(sum(members, "cpu_share")) : "";
      rss.textContent = members.length ? bytes(sum(members, "rss_bytes")) : "";
    }
    return { root: element("tr", { class: "node" }, cells), update };
  }

  /** @param {ProcessRow} row */
  function processRow({ process }) {
    const box = pickBox(`Choose pid ${process.pid} on ${process.node_id}`, () => [process]);
    box?.setAttribute("data-row", "");
    const [about, cpu, rss, age] = [
      cell("wide"),
      cell("number load"),
      cell("number"),
      cell("number desktop"),
    ];
    /** @param {MouseEvent} event */
    const onclick = (event) => box && isPlainClick(event) && choose([process], !box.checked, event.shiftKey);
    // By default, Shift-click would select the text between the rows.
    /** @param {MouseEvent} event */
    const onmousedown = (event) => event.shiftKey && event.preventDefault();
    const root = element("tr", { class: box && "pickable", onclick, onmousedown }, [
      cell("pick", box),
      cell("number pid", process.pid),
      about,
      cell("desktop fp-muted", printable(process.user)),
      cell("desktop fp-muted", printable(process.python)),
      cpu,
      rss,
      age,
    ]);
    age.title = `Started ${utc(process.started_at)}`;

    /** @param {ProcessRow} row */
    function update({ process: now, above, depth }) {
      updateCheckbox(box, [now]);
      // Labels that the parent row shows are not repeated.
      const own = Object.entries(now.labels)
        .filter(([key, value]) => above?.labels[key] !== value || key === "role")
        .sort();
      const fullness = now.memory_limit_bytes ? (now.memory_used_bytes ?? 0) / now.memory_limit_bytes : 0;
      const nearLimit = fullness >= NEAR_LIMIT && `${cores(fullness)} of its memory limit`;
      redraw(about, [now.command, own, depth, shown.sort, nearLimit], () => {
        const line = element("div", { class: depth ? "command-line child" : "command-line" }, [
          shown.sort ? element("strong", {}, now.node_id) : null,
          element("span", { class: "command", title: printable(now.command) }, shortCommand(now.command)),
          nearLimit && status("warning", nearLimit),
          chips(Object.fromEntries(own), onLabel),
        ]);
        line.style.setProperty("--depth", String(Math.min(depth, DEEPEST_INDENT)));
        return [line];
      });
      cpu.textContent = cores(now.cpu_share);
      cpu.classList.toggle("hot", (now.cpu_share ?? 0) >= HOT_CORES);
      cpu.style.setProperty("--share", String(Math.min(now.cpu_share ?? 0, 1)));
      rss.textContent = bytes(now.rss_bytes);
      age.textContent = roughTime(secondsSince(now.started_at));
    }
    return { root, update };
  }

  function showMore() {
    limit += PAGE;
    show(shown.rows, shown.matching, shown.sort);
  }

  /** @param {FleetRow[]} rows @param {api.Process[]} matching @param {string} sort */
  function show(rows, matching, sort) {
    shown = { rows, matching, sort };
    const earlier = rowsByKey;
    rowsByKey = new Map();
    for (const row of rows.slice(0, limit)) {
      const key = "process" in row ? row.process.process_key : `node ${row.node.node_id}`;
      /** @type {RowView} */
      const view = earlier.get(key) ?? ("process" in row ? processRow(row) : nodeRow(row));
      rowsByKey.set(key, view);
      view.update(row);
    }
    const roots = [...rowsByKey.values()].map((row) => row.root);
    if (roots.length !== body.rows.length || roots.some((root, index) => root !== body.rows[index])) {
      const focused = /** @type {HTMLElement} */ (document.activeElement);
      fill(body, roots);
      if (body.contains(focused)) focused.focus({ preventScroll: true });
    }
    updateCheckbox(all, matching);
    for (const { parentElement: header, value } of sorters) {
      if (header) header.ariaSort = value === sort ? "descending" : null;
    }
    listing.hidden = !rows.length;
    more.hidden = rows.length <= limit;
    more.textContent = `Show more (${count(rows.length - limit)} rows left)`;
  }

  return { root: element("div", {}, listing, more), show };
}

const drawnFrom = new WeakMap();

/**
 * Fills a cell again only when what it shows has changed.
 * @param {HTMLElement} node
 * @param {unknown[]} inputs
 * @param {() => Child} children
 */
function redraw(node, inputs, children) {
  const now = JSON.stringify(inputs);
  if (drawnFrom.get(node) !== now) fill(node, children());
  drawnFrom.set(node, now);
}
