// A capture's progress, and the button that stops it.

import { isBatch } from "../../lib/address.js";
import { call, get } from "../../lib/api.js";
import { action, problemBox } from "../../lib/feedback.js";
import { isCensus, isDump, isUntimed, printable, secondsSince } from "../../lib/text.js";
import { actions, bar, card, status } from "../../lib/widgets.js";
import { div, fill } from "../../viewer/scripts/dom.js";
import { count, duration } from "../../viewer/scripts/format.js";
import { looksBack } from "./description.js";
import { copyLink } from "./result.js";

const TICK_SECONDS = 0.2;
// If a capture is queued for this long, show the service's health problems, which may explain why.
const SLOW_QUEUE_SECONDS = 5;
const FINAL_STATUSES = ["finished", "failed", "cancelled"];

/** @param {string} path @param {Service} service @param {AbortSignal} signal */
export function createProgress(path, service, signal) {
  const [text, gauge, counts, causes] = ["progress-text", "slot", "actions", "slot"].map((style) =>
    div(style),
  );
  /** @type {CaptureRecord} */
  let record;
  let stopping = false;
  let checkedAt = 0;
  const cancel = action({}, "Cancel", async () => {
    await call("POST", `${path}/cancel`, { retry: true });
    stopping = cancel.disabled = true;
  });
  const timer = setInterval(draw, TICK_SECONDS * 1000);
  const stop = () => clearInterval(timer);
  signal.addEventListener("abort", stop);

  function draw() {
    const [share, message] = isBatch(record) ? ofBatch(record) : ofProfile(record);
    text.textContent = stopping ? "Stopping…" : message;
    const about = { role: "progressbar", "aria-label": "Progress", "aria-valuenow": Math.round(100 * share) };
    fill(gauge, bar({ busy: share }, about));
  }

  async function explainWait() {
    if (record.status !== "queued") return fill(causes);
    const waited = Math.min(secondsSince(record.created_at), (Date.now() - checkedAt) / 1000);
    if (waited < SLOW_QUEUE_SECONDS) return;
    checkedAt = Date.now();
    // The record's own polling reports an outage.
    const { problems } = await get("health", { limit: 1 }, signal).catch(() => ({
      problems: /** @type {api.HealthProblem[]} */ ([]),
    }));
    fill(
      causes,
      problems.slice(0, 3).map((problem) => problemBox(problem, "warning")),
    );
  }

  /** @param {CaptureRecord} now */
  function show(now) {
    record = now;
    const label = record.status === "queued" ? "Cancel" : "Stop and keep the result";
    if (cancel.textContent !== label) cancel.textContent = label;
    const present = Object.entries(record.counts ?? {}).filter(([, number]) => number);
    fill(
      counts,
      present.map(([name, number]) => status(name, `${count(number)} ${name}`)),
    );
    draw();
    explainWait();
  }

  const buttons = actions(service.mayManage && cancel, copyLink());
  return { root: card(div("progress", text, buttons), gauge, counts, causes), show, stop };
}

/** @param {CaptureRecord} record */
function elapsedShare({ started_at, kind, duration }) {
  if (!started_at || isUntimed(kind)) return 0;
  return Math.min(Math.max(secondsSince(started_at) / duration, 0), 1);
}

/** @param {CaptureRecord} record @returns {[share: number, message: string]} */
function ofProfile(record) {
  if (record.status === "queued") return [0, "Queued: waiting for a worker…"];
  if (isDump(record.kind)) return [0.5, "Reading the stacks…"];
  if (record.progress) return [record.progress.share, `Census: ${printable(record.progress.detail)}…`];
  if (isCensus(record.kind)) return [0, "Waiting for the node…"];
  if (looksBack(record)) return [0.5, "Reading the recording…"];
  const share = elapsedShare(record);
  // The capture may have waited for a slot on the node, which the record shows only afterwards.
  if (share === 1) return [1, "Waiting for the node's result…"];
  return [share, `Capturing: about ${Math.floor(share * record.duration)} s of ${duration(record.duration)}`];
}

/** @param {api.BatchRecord} record @returns {[share: number, message: string]} */
function ofBatch(record) {
  if (!record.total) return [0, "Finding the processes…"];
  const done = FINAL_STATUSES.reduce((sum, name) => sum + record.counts[name], 0);
  // Members start at different times, so the running ones are counted as less far along.
  const share = (done + 0.8 * elapsedShare(record) * record.counts.running) / record.total;
  const together = !done && !record.counts.queued && !isUntimed(record.kind) && !looksBack(record);
  return [share, together ? ofProfile(record)[1] : `${count(done)} of ${count(record.total)} done`];
}
