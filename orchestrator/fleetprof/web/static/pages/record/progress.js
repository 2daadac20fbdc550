// How far a capture has come, and the button that stops it.

import { isBatch } from "../../lib/address.js";
import { call, get } from "../../lib/api.js";
import { element, fill } from "../../lib/dom.js";
import { action, problemBox } from "../../lib/feedback.js";
import { actions, bar, card, status } from "../../lib/widgets.js";
import { count, duration, secondsSince } from "../../lib/text.js";
import { copyLink } from "./result.js";

const TICK_SECONDS = 0.2;
// Past this, a queued capture is waiting for a reason, which the service's health may know.
const PATIENCE_SECONDS = 5;
const ENDINGS = ["finished", "failed", "cancelled"];

export function createProgress(path, service, signal) {
  const [text, gauge, counts, why] = ["progress-text", "slot", "actions", "slot"].map((style) =>
    element("div", { class: style }),
  );
  let record;
  let stopping = false;
  let askedWhy = 0;
  const cancel = action({}, "Cancel", async () => {
    await call("POST", `${path}/cancel`, { repeatable: true });
    stopping = cancel.disabled = true;
  });
  const timer = setInterval(draw, TICK_SECONDS * 1000);
  const stop = () => clearInterval(timer);
  signal.addEventListener("abort", stop);

  function draw() {
    const [share, words] = isBatch(record) ? ofBatch(record) : ofProfile(record);
    text.textContent = stopping ? "Stopping…" : words;
    const about = { role: "progressbar", "aria-label": "Progress", "aria-valuenow": Math.round(100 * share) };
    fill(gauge, bar({ busy: share }, about));
  }

  async function explainWait() {
    if (record.status !== "queued") return fill(why);
    if (secondsSince(record.created_at) < PATIENCE_SECONDS || Date.now() < askedWhy + PATIENCE_SECONDS * 1000)
      return;
    askedWhy = Date.now();
    // The record's own polling reports an outage.
    const { problems } = await get("health", { limit: 1 }, signal).catch(() => ({ problems: [] }));
    fill(
      why,
      problems.slice(0, 3).map((problem) => problemBox(problem, "warning")),
    );
  }

  function show(now) {
    record = now;
    const label = record.status === "queued" ? "Cancel" : "Stop and keep what it has";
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
  return { root: card(element("div", { class: "progress" }, text, buttons), gauge, counts, why), show, stop };
}

function elapsedShare(record) {
  const timed = record.started_at && record.kind !== "stacks";
  return timed ? Math.min(Math.max(secondsSince(record.started_at) / record.duration, 0), 1) : 0;
}

function ofProfile(record) {
  if (record.status === "queued") return [0, "Queued: waiting for a worker…"];
  if (record.kind === "stacks") return [0.5, "Reading the stacks…"];
  const share = elapsedShare(record);
  // The node may have made it wait for its turn, which the record shows only afterwards.
  if (share === 1) return [1, "Waiting for the node's result…"];
  return [share, `Capturing: about ${Math.floor(share * record.duration)} s of ${duration(record.duration)}`];
}

function ofBatch(record) {
  if (!record.total) return [0, "Finding the processes…"];
  const done = ENDINGS.reduce((sum, name) => sum + record.counts[name], 0);
  // Members start at different times, so the running ones count for less than the clock says.
  const share = (done + 0.8 * elapsedShare(record) * record.counts.running) / record.total;
  const together = !done && !record.counts.queued && record.kind !== "stacks";
  return [share, together ? ofProfile(record)[1] : `${count(done)} of ${count(record.total)} done`];
}
