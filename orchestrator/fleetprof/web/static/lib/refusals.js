// What agents will refuse. An agent that doesn't say is taken to allow it, as in api/fleet/refusals.py.

import { KINDS, OPTIONS } from "./tables.js";

export const refusesOption = (node, name) => node?.options?.includes(name) === false;

/** Why the node will refuse a capture of this kind with these options, or null. */
export function refusalOf(node, kind, options = []) {
  if (!node) return null;
  const { agentFlag, isCensus } = KINDS[kind];
  if ((node.kinds.length || node.options) && !node.kinds.includes(kind)) {
    const orOld = isCensus ? ", or is too old for it" : "";
    return `The agent on ${node.node_id} allows this kind only with \`${agentFlag}\`${orOld}.`;
  }
  const refused = OPTIONS[options.find((name) => refusesOption(node, name))];
  if (!refused) return null;
  return refused.agentFlag
    ? `The agent on ${node.node_id} allows “${refused.label}” only with \`${refused.agentFlag}\`.`
    : `The agent on ${node.node_id} is too old for “${refused.label}”.`;
}
