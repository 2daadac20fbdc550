// A profile or a batch: its progress while it runs, and then its answer or its failure.

import { go, isBatch, pageUrl, recordPath, remember } from "../lib/address.js";
import { Problem, call, get, sleep } from "../lib/api.js";
import { checkbox, element, fill, input, link, muted, option } from "../lib/dom.js";
import { action, emptyState, loading, problemBox, report, warnings } from "../lib/feedback.js";
import { actions, chips, pageHead, when } from "../lib/widgets.js";
import { pairs, parsePairs, printable } from "../lib/text.js";
import { recordActions } from "./record/actions.js";
import { details, titleOf } from "./record/description.js";
import { showDoctor } from "./record/doctor.js";
import { createMembers } from "./record/members.js";
import { createProgress } from "./record/progress.js";
import { mountViewer } from "./record/result.js";

const isFinal = (record) => Boolean(record.finished_at);

export async function showRecord(page) {
  const { root, path, signal, service, setTitle } = page;
  let record = await find(path, signal);
  if (recordPath(record) !== path) return go(pageUrl(recordPath(record), page.params), { replace: true });
  const members = isBatch(record) ? createMembers(record.batch_id, signal) : null;
  if (!isFinal(record)) record = await follow(page, record, members);
  setTitle(titleOf(record));

  const { label = "", fold_idle = "", ...viewerState } = page.params;
  const view = { label, fold_idle };
  const [top, answer, about] = ["record-top", "page", "slot"].map((style) =>
    element("div", { class: style }),
  );
  const narrowing = () => ({ label: pairs(parsePairs(view.label, "Label")), fold_idle: view.fold_idle });
  let showing = new AbortController();

  function showAround(now) {
    record = now;
    const focused = document.activeElement.dataset.key;
    const controls = record.has_result ? narrowingControls(record, view, narrow) : [];
    const batch =
      !isBatch(record) && record.batch_id && link(pageUrl(`batches/${record.batch_id}`), "← Its batch");
    const origin = [
      muted(when(record.created_at), ` by ${record.submitted_by}`),
      ...chips(record.tags).slice(0, 3),
    ];
    fill(top, actions(batch, origin, controls), recordActions(record, service, narrowing, showAround));
    if (focused) top.querySelector(`[data-key="${focused}"]`)?.focus();
    fill(about, details(record));
  }

  function narrow(changes) {
    remember(Object.assign(view, changes));
    showAround(record);
    showAnswer({});
  }

  async function showAnswer(state) {
    showing.abort();
    showing = new AbortController();
    const until = AbortSignal.any([signal, showing.signal]);
    fill(answer, loading(members ? "Merging the results…" : "Loading the result…"));
    try {
      const data = await get(`${path}/result`, { format: "viewer", ...narrowing() }, until);
      // A batch's own warnings are among the merged result's, in other words.
      const own = members ? [] : record.warnings.map((warning) => printable(warning.detail));
      data.warnings = [...new Set([...data.warnings, ...own])];
      if (record.status === "cancelled" && !data.warnings.length)
        data.warnings.push("It was cancelled early.");
      mountViewer(answer, data, { state, kept: () => view, signal: until });
    } catch (error) {
      report(error, (box) => fill(answer, pageHead(titleOf(record)), box));
    }
  }

  showAround(record);
  fill(root, top, answer, members?.root, about);
  members?.show(record);
  if (record.has_result) await showAnswer(viewerState);
  else fill(answer, pageHead(titleOf(record)), withoutResult(record, service));
}

/** An id alone doesn't say whether it is a profile's or a batch's. */
async function find(path, signal) {
  try {
    return await get(path, {}, signal);
  } catch (error) {
    if (error.code !== "not_found") throw error;
    const other = path.replace(/^\w+/, (collection) => (collection === "profiles" ? "batches" : "profiles"));
    return get(other, {}, signal).catch(() => Promise.reject(error));
  }
}

/** Shows progress until the record is final. An outage doesn't end the wait, as it doesn't end the capture. */
async function follow({ root, path, signal, service, setTitle }, record, members) {
  const progress = createProgress(path, service, signal);
  const trouble = element("div", { class: "slot" });
  fill(root, pageHead(titleOf(record)), trouble, progress.root, members?.root, details(record));
  while (!isFinal(record)) {
    setTitle(`${record.status} · ${titleOf(record)}`);
    progress.show(record);
    members?.show(record);
    try {
      // Only the end cuts a wait short, so other changes are seen by asking again.
      const quiet = document.hidden || (record.status === "running" && !members);
      record = await call("GET", path, { params: { wait: quiet ? 10 : 0.5 }, signal, repeatable: false });
      fill(trouble);
    } catch (error) {
      if (!(error instanceof Problem && error.passing)) throw error;
      fill(
        trouble,
        warnings([{ detail: `${error.detail} The capture is not lost, and this page keeps trying.` }]),
      );
      await sleep(1, signal);
    }
  }
  progress.stop();
  return record;
}

function withoutResult(record, service) {
  const notes = record.warnings.length > 0 && warnings(record.warnings);
  if (record.error) {
    const check =
      !isBatch(record) && service.mayManage && action({}, "Check permissions", () => showDoctor(record));
    return [problemBox(record.error), notes, actions(check)];
  }
  const [title, advice] =
    record.status === "cancelled" && !record.evicted
      ? ["It was cancelled before it had a result", "“Run again” chooses the same processes and options."]
      : [
          "Its result is gone",
          "It was evicted to keep the store within its budget. Pinned results never are.",
        ];
  return [notes, element("div", { class: "fp-card" }, emptyState(title, advice))];
}

/** What the service narrows, since the viewer's data doesn't tell. Downloads follow these too. */
function narrowingControls(record, view, narrow) {
  const idle = checkbox(
    { "data-key": "idle", onchange: () => narrow({ fold_idle: idle.checked }) },
    Boolean(view.fold_idle),
  );
  const label = input({
    value: view.label,
    placeholder: "Only label=value",
    "aria-label": "Only processes with these labels",
    "data-key": "label",
    onchange: () => queueMicrotask(() => narrow({ label: label.value.trim() })),
  });
  return [
    isBatch(record) && label,
    ["wall", "stacks"].includes(record.kind) && option(idle, "Hide threads that wait for work"),
  ];
}
