// A record's title, status and details.

import { idOf, isBatch, pageUrl } from "../../lib/address.js";
import { code, element, link, muted } from "../../lib/dom.js";
import { SWITCHES } from "../../lib/tables.js";
import { card, chips, facts, status, when } from "../../lib/widgets.js";
import * as text from "../../lib/text.js";

export function targetOf(record) {
  if (!isBatch(record)) return record.pid ? `pid ${record.pid} on ${record.node_id}` : record.node_id;
  return record.total ? text.plural(record.total, "process") : "a batch";
}

export const looksBack = (record) => Boolean(record.last || record.since);

export function subjectOf(record) {
  if (record.error) return text.printable(record.error.detail);
  if (!isBatch(record)) return text.shortCommand(record.process?.command ?? "");
  const failed = record.counts.failed > 0 && `${text.count(record.counts.failed)} failed`;
  const exited = record.exited > 0 && !record.complete && `${text.count(record.exited)} exited`;
  const what = record.selector ? [text.selectorText(record.selector)] : makeupOf(record);
  return [...what, failed, exited].filter(Boolean).join(" · ");
}

/** The API gives up to four of each, so a fourth stands for all the others. */
const few = (names) => text.printable(names.slice(0, 3).join(", ") + (names.length > 3 ? " and more" : ""));

function makeupOf({ makeup: { commands, roles, nodes } }) {
  const command = commands.length > 0 && text.shortCommand(commands[0]) + (commands[1] ? " and others" : "");
  return [nodes.length > 0 && `on ${few(nodes)}`, few(roles), command];
}

export function titleOf(record) {
  const noun = text.isDump(record.kind) ? "" : text.isCensus(record.kind) ? " census" : " profile";
  return `${text.kindName(record.kind)}${noun} of ${targetOf(record)}`;
}

/** A record is `finished` even if only a part of its result is there, so that is labelled as such. */
export function statusOf(record) {
  if (isBatch(record) && record.status === "finished" && !record.complete) return status("incomplete");
  if (record.evicted) return status("evicted");
  if (record.status !== "finished") return status(record.status);
  if (causeOf(record)) return status("died");
  if (record.exited) return status("exited", `${exitedMembers(record)} exited`);
  const exited = !isBatch(record) && record.warnings.some(({ code }) => code === "target_exited");
  return exited ? status("exited", "exited early") : status(record.status);
}

const exitedMembers = ({ exited, total }) =>
  exited === total ? "all" : `${text.count(exited)} of ${text.count(total)}`;

/** How the process ended, for a recorder's death or a window that has one. */
export function causeOf({ trigger, warnings }) {
  const death = trigger?.type === "exit" ? trigger : warnings.find(({ code }) => code === "target_died");
  return Boolean(death) && text.printable(death.detail);
}

export function details(record) {
  const { process, trigger } = record;
  const options = [
    !text.isUntimed(record.kind) && text.duration(record.duration) + (looksBack(record) ? " of the past" : ""),
    record.since && `since ${text.utc(record.since)}`,
    record.until && `until ${text.utc(record.until)}`,
    record.before && `and ${text.duration(record.before)} before`,
    record.rate && `${record.rate} Hz`,
    record.repeat > 1 && `${record.repeat} dumps, ${text.duration(record.interval)} apart`,
    record.sampling !== "auto" && record.sampling,
    ...SWITCHES.filter((name) => record[name]),
  ];
  const frameLine = ({ function: name, file, line }) =>
    element("div", {}, code(text.printable(`${name}  ${file}:${line}`)));
  const now = pageUrl("", { q: `node=${record.node_id}` });
  return card(
    element("h2", {}, "Details"),
    facts({
      Id: code(idOf(record)),
      Status: statusOf(record),
      Requested: [
        when(record.created_at),
        ` by ${record.submitted_by}`,
        " ",
        muted(text.utc(record.created_at)),
      ],
      Options: [text.kindName(record.kind), ...options.filter(Boolean)].join(", "),
      Selector: record.selector && text.selectorText(record.selector),
      Node: record.node_id && [
        link(now, record.node_id),
        " · ",
        link(pageUrl("history", { node: record.node_id }), "history"),
      ],
      Command: process?.command && code(text.printable(process.command)),
      Python: process && text.printable(process.python),
      Labels: chips(process?.labels ?? {}),
      Tags: chips(record.tags),
      Trigger:
        trigger && text.printable([trigger.rule ?? trigger.type, trigger.detail].filter(Boolean).join(": ")),
      "Stack at trigger": trigger?.frames.map(frameLine),
      "Target paused": record.paused_seconds && `about ${text.delay(record.paused_seconds)} in total`,
      Expires: expiryOf(record),
    }),
  );
}

function expiryOf({ pinned, batch_pinned, expires_at }) {
  if (pinned || batch_pinned) return `never: ${pinned ? "it" : "its batch"} is pinned`;
  return expires_at && when(expires_at);
}
