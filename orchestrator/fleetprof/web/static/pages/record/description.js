// A record's title, status and details.

import { idOf, isBatch, pageUrl } from "../../lib/address.js";
import { code, link, muted } from "../../lib/controls.js";
import { SWITCHES } from "../../lib/tables.js";
import {
  isCensus,
  isDump,
  isUntimed,
  kindName,
  printable,
  selectorText,
  shortCommand,
} from "../../lib/text.js";
import { card, chips, facts, status, when } from "../../lib/widgets.js";
import { element } from "../../viewer/scripts/dom.js";
import { count, delay, duration, plural, utc } from "../../viewer/scripts/format.js";

/** @param {CaptureRecord | api.Death} record */
export function targetOf(record) {
  if (record.profiling_id !== undefined)
    return record.pid ? `pid ${record.pid} on ${record.node_id}` : record.node_id;
  return record.total ? plural(record.total, "process") : "a batch";
}

/** @param {CaptureRecord} record */
export const looksBack = (record) => Boolean(record.last || record.since);

/** @param {CaptureRecord} record */
export function subjectOf(record) {
  if (record.error) return printable(record.error.detail);
  if (!isBatch(record)) return shortCommand(record.process?.command ?? "");
  const failed = record.counts.failed > 0 && `${count(record.counts.failed)} failed`;
  const exited = record.exited > 0 && !record.complete && `${count(record.exited)} exited`;
  const what = record.selector ? [selectorText(record.selector)] : makeupOf(record);
  return [...what, failed, exited].filter(Boolean).join(" · ");
}

/**
 * The API gives at most four names, so a fourth means that there may be more.
 * @param {string[]} names
 */
const few = (names) => printable(names.slice(0, 3).join(", ") + (names.length > 3 ? " and more" : ""));

/** @param {api.BatchRecord} record */
function makeupOf({ makeup: { commands, roles, nodes } }) {
  const command = commands.length > 0 && shortCommand(commands[0]) + (commands[1] ? " and others" : "");
  return [nodes.length > 0 && `on ${few(nodes)}`, few(roles), command];
}

/** @param {CaptureRecord} record */
export function titleOf(record) {
  const noun = isDump(record.kind) ? "" : isCensus(record.kind) ? " census" : " profile";
  return `${kindName(record.kind)}${noun} of ${targetOf(record)}`;
}

/**
 * A record is `finished` even if only a part of its result is there, so that is labelled as such.
 * @param {CaptureRecord} record
 */
export function statusOf(record) {
  if (isBatch(record) && record.status === "finished" && !record.complete) return status("incomplete");
  if (record.evicted) return status("evicted");
  if (record.status !== "finished") return status(record.status);
  if (causeOf(record)) return status("died");
  if (isBatch(record) && record.exited) return status("exited", `${exitedMembers(record)} exited`);
  const exited = !isBatch(record) && record.warnings.some(({ code }) => code === "target_exited");
  return exited ? status("exited", "exited early") : status(record.status);
}

/** @param {api.BatchRecord} record */
const exitedMembers = ({ exited, total }) =>
  exited === total ? "all" : `${count(exited)} of ${count(total)}`;

/**
 * How the process ended, for a recorder's death or a window that has one.
 * @param {CaptureRecord} record
 */
export function causeOf({ trigger, warnings }) {
  const death = trigger?.type === "exit" ? trigger : warnings.find(({ code }) => code === "target_died");
  return death && printable(death.detail);
}

/** @param {CaptureRecord} record */
export function details(record) {
  const { process, trigger } = record;
  const options = [
    !isUntimed(record.kind) && duration(record.duration) + (looksBack(record) ? " of the past" : ""),
    record.since && `since ${utc(record.since)}`,
    record.until && `until ${utc(record.until)}`,
    record.before && `and ${duration(record.before)} before`,
    record.rate && `${record.rate} Hz`,
    record.repeat > 1 && `${record.repeat} dumps, ${duration(record.interval)} apart`,
    record.sampling !== "auto" && record.sampling,
    ...SWITCHES.filter((name) => record[name]),
  ];
  /** @param {api.Frame} frame */
  const frameLine = ({ function: name, file, line }) =>
    element("div", {}, code(printable(`${name}  ${file}:${line}`)));
  const now = pageUrl("", { q: `node=${record.node_id}` });
  return card(
    element("h2", {}, "Details"),
    facts({
      Id: code(idOf(record)),
      Status: statusOf(record),
      Requested: [when(record.created_at), ` by ${record.submitted_by}`, " ", muted(utc(record.created_at))],
      Options: [kindName(record.kind), ...options.filter(Boolean)].join(", "),
      Selector: record.selector && selectorText(record.selector),
      Node: record.node_id && [
        link(now, record.node_id),
        " · ",
        link(pageUrl("history", { node: record.node_id }), "history"),
      ],
      Command: process?.command && code(printable(process.command)),
      Python: process && printable(process.python),
      Labels: chips(process?.labels ?? {}),
      Tags: chips(record.tags),
      Trigger:
        trigger && printable([trigger.rule ?? trigger.type, trigger.detail].filter(Boolean).join(": ")),
      "Stack at trigger": trigger?.frames.map(frameLine),
      "Target paused": record.paused_seconds && `about ${delay(record.paused_seconds)} in total`,
      Expires: expiryOf(record),
    }),
  );
}

/** @param {CaptureRecord} record */
function expiryOf({ pinned, batch_pinned, expires_at }) {
  if (pinned || batch_pinned) return `never: ${pinned ? "it" : "its batch"} is pinned`;
  return expires_at && when(expires_at);
}
