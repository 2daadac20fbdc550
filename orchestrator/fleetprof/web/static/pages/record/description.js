// A record in words.

import { idOf, isBatch, pageUrl } from "../../lib/address.js";
import { code, element, link, muted } from "../../lib/dom.js";
import { card, chips, facts, status, when } from "../../lib/widgets.js";
import * as words from "../../lib/text.js";

const SWITCHES = ["native", "subprocesses", "locals", "leaks", "trace_python_allocators"];

export function targetOf(record) {
  if (!isBatch(record)) return record.pid ? `pid ${record.pid} on ${record.node_id}` : record.node_id;
  return record.total ? words.plural(record.total, "process") : "a batch";
}

export function titleOf(record) {
  const what = record.kind === "stacks" ? "Stacks" : `${words.kindName(record.kind)} profile`;
  return `${what} of ${targetOf(record)}`;
}

/** A batch is `finished` as soon as one member has a result, which alone would mislead. */
export function statusOf(record) {
  if (isBatch(record) && record.status === "finished" && !record.complete) return status("incomplete");
  return record.evicted ? status("evicted") : status(record.status);
}

export function details(record) {
  const { process, trigger } = record;
  const options = [
    record.kind !== "stacks" && words.duration(record.duration),
    record.rate && `${record.rate} Hz`,
    record.sampling !== "auto" && record.sampling,
    ...SWITCHES.filter((name) => record[name]),
  ];
  const place = ({ function: name, file, line }) =>
    element("div", {}, code(words.printable(`${name}  ${file}:${line}`)));
  const now = pageUrl("", { q: `node=${record.node_id}` });
  return card(
    element("h2", {}, "Details"),
    facts({
      Id: code(idOf(record)),
      Status: statusOf(record),
      Asked: [
        when(record.created_at),
        ` by ${record.submitted_by}`,
        " ",
        muted(words.utc(record.created_at)),
      ],
      For: [words.kindName(record.kind), ...options.filter(Boolean)].join(", "),
      Selector: record.selector && words.selectorText(record.selector),
      Node: record.node_id && [
        link(now, record.node_id),
        " · ",
        link(pageUrl("history", { node: record.node_id }), "its history"),
      ],
      Command: process?.command && code(words.printable(process.command)),
      Python: process && words.printable(process.python),
      Labels: chips(process?.labels ?? {}),
      Tags: chips(record.tags),
      Trigger:
        trigger && words.printable([trigger.rule ?? trigger.type, trigger.detail].filter(Boolean).join(": ")),
      "Stack then": trigger?.frames.map(place),
      "Target paused": record.paused_seconds && `about ${words.delay(record.paused_seconds)} in all`,
      Expires: record.pinned ? "never: it is pinned" : record.expires_at && when(record.expires_at),
    }),
  );
}
