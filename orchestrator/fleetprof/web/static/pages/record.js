// The page of a profile or a batch: its progress while it runs, then its result or its failure.

import { currentParams, go, isBatch, pageUrl, recordPath, saveInUrl } from "../lib/address.js";
import { call, get, Problem, sleep } from "../lib/api.js";
import { checkbox, focusedKey, focusKey, input, LABELS, link, muted, option, slot } from "../lib/controls.js";
import { action, emptyState, loading, problemBox, report, warnings } from "../lib/feedback.js";
import { SWITCHES } from "../lib/tables.js";
import { isCensus, isDump, pairs, parsePairs, printable } from "../lib/text.js";
import { actions, chips, pageHead, when } from "../lib/widgets.js";
import { div, fill } from "../viewer/scripts/dom.js";
import { recordActions } from "./record/actions.js";
import { details, looksBack, titleOf } from "./record/description.js";
import { showDoctor } from "./record/doctor.js";
import { createMembers } from "./record/members.js";
import { createHost } from "./record/next-steps.js";
import { createProgress } from "./record/progress.js";
import { mountViewer } from "./record/result.js";

/** @param {CaptureRecord} record */
const isFinal = (record) => Boolean(record.finished_at);

/** @param {Page} page */
export async function showRecord(page) {
  const { root, path, signal, service, setTitle } = page;
  let record = await find(path, signal);
  if (recordPath(record) !== path) return go(pageUrl(recordPath(record), page.params), { replace: true });
  const members = isBatch(record) ? createMembers(record.batch_id, signal) : null;
  if (!isFinal(record)) record = await follow(page, record, members);
  setTitle(titleOf(record));

  const { label = "", fold_idle = "", app = "", ...viewerState } = page.params;
  const view = { label, fold_idle, app };
  const [top, answer, about] = ["record-top", "page", "slot"].map((style) => div(style));
  const narrowing = () => ({
    label: pairs(parsePairs(view.label, "Label")),
    fold_idle: view.fold_idle,
    app: view.app.match(/[^\s,]+/g) ?? [],
  });
  const shownPart = () => ({ ...narrowing(), ...choice });
  let resultAbort = new AbortController();
  /** @type {string[]} */
  let processNames = [];
  // What the user has chosen in the viewer, as parameters of the API.
  let choice = {};

  /** @param {CaptureRecord} now */
  function showRecordInfo(now) {
    record = now;
    const focused = focusedKey();
    const controls = record.has_result ? narrowingControls(record, view, narrow) : [];
    const batch =
      !isBatch(record) &&
      record.batch_id &&
      link(pageUrl(`batches/${record.batch_id}`), "← Back to the batch");
    const origin = [
      muted(when(record.created_at), ` by ${record.submitted_by}`),
      ...chips(record.tags).slice(0, 3),
    ];
    fill(top, actions(batch, origin, controls), recordActions(record, service, shownPart, showRecordInfo));
    if (focused) focusKey(top, focused);
    fill(about, details(record));
  }

  /** @param {Params} changes */
  function narrow(changes) {
    // Functions and processes are renumbered in a narrowed result.
    const { zoom, selected, process, ...state } = currentParams();
    // A label selects other processes, whose timeline differs.
    if ("label" in changes) delete state.time;
    saveInUrl({ ...state, ...Object.assign(view, changes) });
    showRecordInfo(record);
    showResult(state, processNames[Number(process)]);
  }

  /** @param {Params} part @param {AbortSignal} until */
  async function load(part, until) {
    const params = { format: "viewer", ...narrowing(), ...part };
    /** @type {ProfileData} */
    const data = await get(`${path}/result`, params, until);
    // The merged result already includes a batch's own warnings.
    // A window's result has a finding about how its process ended.
    /** @param {api.Notice} warning */
    const isTold = ({ code }) => looksBack(record) && ["target_died", "target_exited"].includes(code);
    const own = members
      ? []
      : record.warnings.filter((one) => !isTold(one)).map((one) => printable(one.detail));
    data.warnings = [...new Set([...data.warnings, ...own])];
    if (record.status === "cancelled" && !data.warnings.length) data.warnings.push("It was cancelled early.");
    for (const each of data.statements)
      each.text = each.text.replace(": --app PACKAGE", ` in “${LABELS.app}”`);
    return data;
  }

  /** @param {Params} part */
  function onChoice(part) {
    if (JSON.stringify(part) === JSON.stringify(choice)) return;
    choice = part;
    showRecordInfo(record);
  }

  /** @param {Strings} state @param {string} [processName] */
  async function showResult(state, processName) {
    resultAbort.abort();
    resultAbort = new AbortController();
    const until = AbortSignal.any([signal, resultAbort.signal]);
    fill(answer, loading(members ? "Merging the results…" : "Loading the result…"));
    try {
      const data = await load({}, until);
      processNames = data.processes.map((process) => process.name);
      if (processName && processNames.includes(processName)) {
        state = { ...state, process: String(processNames.indexOf(processName)) };
        saveInUrl({ ...state, ...view });
      }
      const host = { ...createHost(record, service, narrow), load, onChoice };
      mountViewer(answer, data, { state, kept: () => view, signal: until, host });
    } catch (error) {
      report(error, (box) => fill(answer, pageHead(titleOf(record)), box));
    }
  }

  showRecordInfo(record);
  fill(root, top, answer, members?.root, about);
  members?.show(record);
  if (record.has_result) await showResult(viewerState);
  else fill(answer, pageHead(titleOf(record)), withoutResult(record, service));
}

/**
 * An id alone doesn't say whether it is a profile's or a batch's.
 * @param {string} path
 * @param {AbortSignal} signal
 * @returns {Promise<CaptureRecord>}
 */
async function find(path, signal) {
  try {
    return await get(path, {}, signal);
  } catch (error) {
    if (error.code !== "not_found") throw error;
    const other = path.replace(/^\w+/, (collection) => (collection === "profiles" ? "batches" : "profiles"));
    return /** @type {Promise<CaptureRecord>} */ (get(other, {}, signal)).catch(() => Promise.reject(error));
  }
}

/**
 * Shows progress until the record is final. It retries during an outage, because the capture continues.
 * @param {Page} page
 * @param {CaptureRecord} record
 * @param {ReturnType<typeof createMembers> | null} members
 */
async function follow({ root, path, signal, service, setTitle }, record, members) {
  const progress = createProgress(path, service, signal);
  const errorSlot = slot();
  fill(root, pageHead(titleOf(record)), errorSlot, progress.root, members?.root, details(record));
  while (!isFinal(record)) {
    setTitle(`${record.status} · ${titleOf(record)}`);
    progress.show(record);
    members?.show(record);
    try {
      // A long poll returns early only when the record is final, so other changes need short polls.
      const quiet = document.hidden || (record.status === "running" && !members && !isCensus(record.kind));
      record = await call("GET", path, { params: { wait: quiet ? 10 : 0.5 }, signal, retry: false });
      fill(errorSlot);
    } catch (error) {
      if (!(error instanceof Problem && error.transient)) throw error;
      fill(
        errorSlot,
        warnings([{ detail: `${error.detail} The capture is not lost, and this page keeps trying.` }]),
      );
      await sleep(1, signal);
    }
  }
  progress.stop();
  return record;
}

/** @param {CaptureRecord} record @param {Service} service */
function withoutResult(record, service) {
  const notes = record.warnings.length > 0 && warnings(record.warnings);
  if (record.error) {
    const needs = [record.kind, ...SWITCHES.filter((name) => record[name])];
    const check =
      !isBatch(record) &&
      service.mayManage &&
      action({}, "Check permissions", () => showDoctor(record, needs));
    return [problemBox(record.error), notes, actions(check)];
  }
  const [title, advice] =
    record.status === "cancelled" && !record.evicted
      ? ["It was cancelled before it had a result", "“Run again” chooses the same processes and options."]
      : ["The result was evicted", "The store was over its budget. Pinned results are never evicted."];
  return [notes, div("fp-card", emptyState(title, advice))];
}

/**
 * Filters that the service applies, because the viewer's data can't. They also apply to downloads.
 * @param {CaptureRecord} record
 * @param {Strings} view
 * @param {(changes: Params) => void} narrow
 */
function narrowingControls(record, view, narrow) {
  const idle = checkbox(
    { "data-key": "idle", onchange: () => narrow({ fold_idle: idle.checked }) },
    Boolean(view.fold_idle),
  );
  const label = input({
    value: view.label,
    placeholder: "Filter by label=value",
    "aria-label": "Only processes with these labels",
    "data-key": "label",
    onchange: () => queueMicrotask(() => narrow({ label: label.value.trim() })),
  });
  const app = input({
    value: view.app,
    placeholder: LABELS.app,
    "aria-label": "The installed packages that are your own code",
    "data-key": "app",
    onchange: () => queueMicrotask(() => narrow({ app: app.value.trim() })),
  });
  return [
    isBatch(record) && label,
    app,
    (record.kind === "wall" || isDump(record.kind)) && option(idle, LABELS.fold_idle),
  ];
}
