// The search over processes, and the order of the rows.

import { pairs } from "../../lib/text.js";

/** @type {Record<string, (process: api.Process) => number>} */
export const SORTS = {
  cpu: (process) => process.cpu_share ?? 0,
  rss: (process) => process.rss_bytes,
  age: (process) => -Date.parse(process.started_at),
};

/** @param {api.Process} process */
export const isOurs = (process) => process.labels.role?.startsWith("fleetprof-") ?? false;

/**
 * Every term must match. `KEY=GLOB` matches a whole label, node, pid or user, so rank=1 skips rank=10.
 * @param {string} search
 */
export function matcher(search) {
  const terms = (search.match(/"[^"]*"?|\S+/g) ?? []).map((term) => term.replace(/^"|"$/g, "").toLowerCase());
  return (/** @type {api.Process} */ process) => {
    if (!terms.length) return true;
    const { named, text } = searchable(process);
    return terms.every((term) => {
      const key = term.slice(0, term.indexOf("=") + 1);
      const candidates = key && key !== term ? named.filter((pair) => pair.startsWith(key)) : [];
      return candidates.length ? candidates.some((pair) => globMatches(pair, term)) : text.includes(term);
    });
  };
}

/** @type {WeakMap<api.Process, {named: string[], text: string}>} */
const prepared = new WeakMap();

/**
 * Cached, because a large fleet is searched again at every keystroke.
 * @param {api.Process} process
 */
function searchable(process) {
  const known = prepared.get(process);
  if (known) return known;
  const { node_id: node, pid, user, command, labels } = process;
  const named = [...pairs(labels), ...pairs({ node, pid, user })].map((pair) => pair.toLowerCase());
  const text = [command, node, pid, user, ...pairs(labels)].join("\n").toLowerCase();
  prepared.set(process, { named, text });
  return { named, text };
}

/** @param {string} text @param {string} glob */
function globMatches(text, glob) {
  const [first, ...rest] = glob.split("*");
  if (!rest.length) return text === glob;
  const last = rest.pop() ?? "";
  let at = first.length;
  for (const part of rest) {
    const found = text.indexOf(part, at);
    if (found < 0) return false;
    at = found + part.length;
  }
  return text.startsWith(first) && text.endsWith(last) && at <= text.length - last.length;
}

/**
 * With `sort`, the list is flat. Otherwise each node has a tree of its processes.
 * @param {Map<string, api.Node>} nodes
 * @param {api.Process[]} processes
 * @param {{q: string, sort: string}} state
 * @returns {FleetRow[]}
 */
export function arrange(nodes, processes, { q, sort }) {
  if (sort) {
    const sorted = processes.toSorted((a, b) => SORTS[sort](b) - SORTS[sort](a));
    return sorted.map((process) => ({ process, above: nodes.get(process.node_id), depth: 0 }));
  }
  const byNode = Map.groupBy(processes, (process) => process.node_id);
  return [...nodes.values()].flatMap((node) => {
    const members = byNode.get(node.node_id) ?? [];
    return members.length || !q.trim() ? [{ node, members }, ...tree(node, members)] : [];
  });
}

/** @param {api.Node} node @param {api.Process[]} processes */
function tree(node, processes) {
  const pids = new Set(processes.map((process) => process.pid));
  const children = Map.groupBy(processes, ({ parent_pid: parent }) => (pids.has(parent) ? parent : null));
  /** @param {api.Node | api.Process} above @param {number} depth @returns {FleetRow[]} */
  const below = (above, depth) =>
    (children.get("pid" in above ? above.pid : null) ?? []).flatMap((process) => [
      { process, above, depth },
      ...below(process, depth + 1),
    ]);
  return below(node, 0);
}
