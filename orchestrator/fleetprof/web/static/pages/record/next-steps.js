// The advice in a result, as buttons. Findings give it as commands; profile/summary/next_commands.py writes them.

import { go, idOf, isBatch, pageUrl, recordPath } from "../../lib/address.js";
import { getAllPages } from "../../lib/api.js";
import { LABELS, button, div, labelOf, linkButton, prose } from "../../lib/dom.js";
import { action, toast } from "../../lib/feedback.js";
import { KINDS, OPTIONS, SWITCHES } from "../../lib/tables.js";
import { kindName, parseDuration } from "../../lib/text.js";

const DEFAULT_SECONDS = 10;

/** `{verb, flags}`. A flag has its API name, and is true if it has no value. */
function parse(command) {
  const unquote = (word) => word.replace(/'([^']*)'|"([^"]*)"/g, "$1$2");
  const [, verb, ...words] = (command.match(/(?:'[^']*'|"[^"]*"|\S)+/g) ?? []).map(unquote);
  const isFlag = (word) => word?.startsWith("--") ?? true;
  const flags = words.flatMap((word, index) =>
    isFlag(word) ? [[word.slice(2).replaceAll("-", "_"), isFlag(words[index + 1]) || words[index + 1]]] : [],
  );
  return { verb, flags: Object.fromEntries(flags) };
}

/** The target and options of the capture that a command asks for, shaped like a record. Null if it is none. */
export function captureOf(command, record) {
  const { verb, flags } = parse(command);
  if (!Object.hasOwn(KINDS, verb) || !flags.pid) return null;
  const seconds = (name, otherwise) => (flags[name] ? parseDuration(String(flags[name]), name) : otherwise);
  return {
    kind: verb,
    node_id: flags.node ?? record.node_id,
    pid: Number(flags.pid),
    duration: seconds("duration", verb === record.kind ? record.duration : DEFAULT_SECONDS),
    rate: flags.rate,
    sampling: flags.sampling ?? "auto",
    repeat: Number(flags.repeat ?? 1),
    interval: seconds("interval", 1),
    tags: {},
    ...Object.fromEntries(SWITCHES.map((name) => [name, name in flags])),
  };
}

/** The fleet page, with the record's processes and options chosen. */
export function againUrl(record, changes = {}) {
  return pageUrl("", { again: idOf(record), of: isBatch(record) && "batches", ...changes });
}

/** The viewer's `host`. `narrow` changes the page's own filters. */
export function createHost(record, service, narrow) {
  const mayTake = (kind) => service.mayCapture && service.allowsKind(kind);

  function next(command, { onFunction, onThread }) {
    const { verb, flags } = parse(command);
    const capture = captureOf(command, record);
    if (capture) return mayTake(verb) ? linkButton(againUrl(record, { next: command }), titleOf(capture)) : null;
    if (verb === "ps") {
      return linkButton(pageUrl("", { q: flags.node && `node=${flags.node}`, sort: "cpu" }), "Show its node");
    }
    if (verb === "open") return [];
    const name = flags.lines ?? flags.focus;
    if (flags.fold_idle) return button({ onclick: () => narrow({ fold_idle: true }) }, LABELS.fold_idle);
    if (flags.thread) return button({ onclick: () => onThread(`(${flags.thread})`) }, "Show that thread");
    if (!name) return null;
    return button({ onclick: () => onFunction(name) }, `Show ${flags.lines ? "the lines of " : ""}${name}`);
  }

  /** Offers a switch that the warning names, if this capture could have had it. */
  function afterWarning(detail) {
    const named = [...detail.matchAll(/`([\w-]+)`/g)].map(([, word]) => labelOf(word));
    const fits = (name) => !record[name] && OPTIONS[name].kinds.includes(record.kind);
    const name = SWITCHES.find((each) => named.includes(LABELS[each]) && fits(each));
    if (!name || !mayTake(record.kind)) return null;
    const again = linkButton(againUrl(record, { with: name }), `Run again with “${LABELS[name]}”`);
    return [" ", div("fp-next", again)];
  }

  async function openMember({ node_id, pid }) {
    const query = { batch_id: record.batch_id, node_id, fields: "profiling_id,pid", limit: 1000 };
    const member = (await getAllPages("profiles", query)).items.find((each) => each.pid === pid);
    if (member) go(pageUrl(recordPath(member)));
    else toast("It was captured as a child of another member, so it has no page of its own.");
  }

  const member = (place) =>
    isBatch(record) && action({ class: "fp-link" }, "Open its page", () => openMember(place));
  return { prose, next, afterWarning, member };
}

function titleOf(capture) {
  const switches = SWITCHES.filter((name) => capture[name]).map((name) => `“${LABELS[name]}”`);
  const extras = [...(capture.repeat > 1 ? [`${capture.repeat} dumps`] : []), ...switches];
  const title = `Next: ${kindName(capture.kind)} of pid ${capture.pid}`;
  return extras.length ? `${title}, with ${extras.join(" and ")}` : title;
}
