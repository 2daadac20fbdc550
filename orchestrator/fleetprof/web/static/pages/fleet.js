// The fleet page: find processes, choose some, and start a capture.

import { saveInUrl } from "../lib/address.js";
import { get, getAllPages } from "../lib/api.js";
import { checkbox, code, input, link, muted, option, prose, slot } from "../lib/controls.js";
import { action, emptyState, loading, poll, warnings } from "../lib/feedback.js";
import { isPointerActive } from "../lib/interaction.js";
import { listingCard, pageHead } from "../lib/widgets.js";
import { button, div, fill } from "../viewer/scripts/dom.js";
import { count, plural } from "../viewer/scripts/format.js";
import { createCaptureForm } from "./fleet/capture-form.js";
import { createProcessTable } from "./fleet/process-table.js";
import { arrange, isOurs, matcher, SORTS } from "./fleet/search.js";
import { captureOf, stepOf } from "./record/next-steps.js";

// Each refresh calls every agent, so a large fleet is refreshed less often.
/** @param {number} nodes */
const refreshSeconds = (nodes) => Math.max(5, nodes / 4);

/** @param {Page} page */
export async function showFleet({ root, params, signal, service, setTitle }) {
  const state = {
    q: params.q ?? "",
    sort: Object.hasOwn(SORTS, params.sort) ? params.sort : "",
    ours: Boolean(params.ours),
  };
  /** @type {Set<string>} */
  const chosen = new Set();
  /** @type {Map<string, api.Node>} */
  let nodes;
  /** @type {api.Process[]} */
  let processes;
  let isUnanswered = false;

  const search = input({
    type: "search",
    value: state.q,
    placeholder: "Search commands, pids, nodes, or label=value",
    "aria-label": "Search processes",
    "data-search": "",
    oninput: () => change({ q: search.value }),
  });
  const ours = checkbox({ onchange: () => change({ ours: ours.checked }) }, state.ours);
  const total = muted();
  const [errorSlot, goneNotice, notes, empty] = [slot(), slot(), slot(), slot()];
  const form = service.mayCapture ? createCaptureForm(service, { signal, onClear: clear }) : null;
  const table = createProcessTable({
    chosen,
    canChoose: service.mayCapture,
    onChoose: draw,
    onEnter: () => form?.submit(),
    onSort: (sort) => change({ sort: sort === state.sort ? "" : sort }),
    onLabel: (pair) => searchFor(`${state.q} ${quoted(pair)}`.trim()),
  });

  /** @param {Partial<typeof state>} changes */
  function change(changes) {
    saveInUrl(Object.assign(state, changes));
    draw();
  }

  /** @param {string} q */
  function searchFor(q) {
    search.value = q;
    change({ q });
  }

  function clear() {
    chosen.clear();
    draw();
    search.focus();
  }

  async function load() {
    const [known, listed] = await Promise.all([
      getAllPages("nodes", {}, signal),
      getAllPages("processes", {}, signal),
    ]);
    nodes = new Map(known.items.map((node) => [node.node_id, node]));
    processes = listed.items;
    isUnanswered = listed.warnings.some(({ code }) => code === "agent_unreachable");
    fill(notes, listed.warnings.length > 0 && warnings(listed.warnings));
  }

  function draw() {
    const listed = processes.filter((process) => state.ours || !isOurs(process));
    const matching = listed.filter(matcher(state.q));
    const part = matching.length < listed.length ? `${count(matching.length)} of ` : "";
    total.textContent = `${part}${plural(listed.length, "process")} on ${plural(nodes.size, "node")}`;
    table.show(arrange(nodes, matching, state), matching, state.sort);
    fill(empty, !matching.length && whenEmpty(listed));
    const picked = processes.filter((process) => chosen.has(process.process_key));
    const visible = matching.filter((process) => chosen.has(process.process_key));
    form?.show(picked, picked.length - visible.length, nodes);
  }

  /** @param {api.Process[]} listed */
  function whenEmpty(listed) {
    if (!nodes.size) {
      const command = code(`fleetprof-agent --url ${document.baseURI.replace(/\/$/, "")} --token TOKEN`);
      return emptyState(
        "No node has registered yet",
        "Start an agent on each machine, with an agent token:",
        command,
      );
    }
    const offline = [...nodes.values()].filter((node) => node.status !== "online");
    if (!listed.length && (isUnanswered || offline.length)) {
      const title =
        nodes.size === 1
          ? "The agent is down"
          : `${offline.length === nodes.size ? "Every" : "An"} agent is down`;
      const advice =
        "Only a running `fleetprof-agent` can list a node's processes. Check it, and start it again.";
      const others =
        !isUnanswered && offline.length < nodes.size && "The other nodes have no Python process.";
      return emptyState(title, prose(advice), others, link("./health", "Open Health"));
    }
    if (!listed.length) {
      const advice =
        "Start one, and it appears here. Without root, start it as `fleetprof exec -- python app.py`.";
      return emptyState("No Python process was found", prose(advice));
    }
    const reset = button({ onclick: () => searchFor("") }, "Clear the search");
    return emptyState("No process matches", "Every word must match. A label's value may contain a *.", reset);
  }

  /**
   * For "Run again": chooses a record's processes. The user confirms, because a pid may have been reused.
   * `params.next` is a finding's step to take in its place, and `params.with` a switch to add.
   * @param {string} id
   * @param {string} collection
   */
  async function chooseAgain(id, collection) {
    /** @type {CaptureRecord} */
    const record = await get(`${collection}/${encodeURIComponent(id)}`, {}, signal);
    const query = { batch_id: id, fields: "node_id,pid,process", limit: 1000 };
    const members = async () =>
      collection === "batches" ? (await getAllPages("profiles", query, signal)).items : [record];
    const next = captureOf(stepOf(params.next), record);
    const targets = next ? [next] : await members();
    const byPlace = new Map(processes.map((process) => [`${process.node_id} ${process.pid}`, process]));
    const found = targets
      .map((target) => byPlace.get(`${target.node_id} ${target.pid}`))
      .filter((process) => process !== undefined)
      .filter((process) => Date.parse(process.started_at) <= Date.parse(record.finished_at ?? ""));
    for (const process of found) chosen.add(process.process_key);
    ours.checked = state.ours ||= found.some(isOurs);
    form?.takeOptionsOf({ ...(next ?? record), ...(params.with && { [params.with]: true }) });
    const gone = targets.length - found.length;
    const detail = found.length
      ? `${gone} of that capture's ${targets.length} processes can't be found now. The others are chosen.`
      : "That capture's processes are no longer running. Choose the ones that replaced them.";
    fill(goneNotice, (gone > 0 || !found.length) && warnings([{ detail }]));
  }

  setTitle("Fleet");
  fill(root, pageHead("Fleet"), loading("Asking the nodes for their processes…"));
  await load();
  if (params.again && form) await chooseAgain(params.again, params.of === "batches" ? "batches" : "profiles");
  const refresh = action({}, "Refresh", () => load().then(draw));
  fill(
    root,
    pageHead("Fleet", total),
    div("filters one-search", search, option(ours, "Show fleetprof's processes"), refresh),
    errorSlot,
    goneNotice,
    notes,
    listingCard(table.root, empty),
    form?.root,
    !service.mayManage && muted(`The token ${service.token.name} can read, but not capture.`),
  );
  draw();
  poll({ seconds: () => refreshSeconds(nodes.size), signal, errorSlot }, async () => {
    // Sorted rows would move under the pointer.
    if (state.sort && isPointerActive(table.root)) return;
    await load();
    draw();
  });
}

/** @param {string} term */
const quoted = (term) => (/\s/.test(term) ? `"${term}"` : term);
