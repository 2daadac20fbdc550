// The history's filters: their controls, and the API parameters that they give.

import { serverNow } from "../../lib/api.js";
import { checkbox, element, input, option, select } from "../../lib/dom.js";
import { KIND_LABELS, pairs, parseDuration, parsePairs } from "../../lib/text.js";

const STATUSES = ["queued", "running", "finished", "incomplete", "failed", "cancelled"];
const CHOICES = {
  kind: ["Kind", { "": "Any kind", ...KIND_LABELS }],
  status: ["Status", { "": "Any status", ...Object.fromEntries(STATUSES.map((name) => [name, name])) }],
  since: [
    "Time",
    { "": "Any time", "1h": "Last hour", "6h": "Last 6 hours", "1d": "Last day", "7d": "Last week" },
  ],
  of: ["Type", { "": "Profiles and batches", batches: "Batches", profiles: "Profiles, with batch members" }],
};
const TEXTS = { node: "Node", tag: "Tag: key=value", label: "Label: key=value" };

export function createFilters(params, onChange) {
  const controls = {};
  for (const [name, placeholder] of Object.entries(TEXTS)) {
    const about = {
      type: "search",
      placeholder,
      "aria-label": placeholder,
      "data-search": name === "node" && "",
    };
    controls[name] = input({ ...about, value: params[name] });
    // Clearing the field applies at once. Other edits wait for Enter, because a partial value matches nothing.
    controls[name].addEventListener("input", ({ target }) => target.value || onChange());
  }
  for (const [name, [label, choices]] of Object.entries(CHOICES)) {
    controls[name] = select({ "aria-label": label }, choices, params[name]);
  }
  const pinned = checkbox({}, Boolean(params.pinned));
  return {
    root: element(
      "div",
      { class: "filters", onchange: onChange },
      Object.values(controls),
      option(pinned, "Pinned"),
    ),
    values: () => ({
      ...Object.fromEntries(Object.entries(controls).map(([name, control]) => [name, control.value.trim()])),
      pinned: pinned.checked,
    }),
    set(name, value) {
      controls[name].value = value;
      onChange();
    },
  };
}

/** `{collection: params}`. */
export function sourcesFor({ kind, status, since, of, node, tag, label, pinned }) {
  const params = {
    kind,
    status,
    pinned,
    node_id: node,
    tag: pairs(parsePairs(tag, "Tag")),
    label: pairs(parsePairs(label, "Label")),
    since: since && new Date(serverNow() - 1000 * parseDuration(since, "Time")).toISOString(),
  };
  // Members of a batch are not listed, unless a filter applies to single members.
  const members = of === "profiles" || Boolean(label) || pinned;
  const profiles = { ...params, in_batch: members ? "" : "false" };
  // To the API, an incomplete batch is a finished one.
  if (status === "incomplete") return { batches: { ...params, status: "finished", complete: "false" } };
  const batches = { ...params, complete: status === "finished" };
  return { ...(of !== "batches" && { profiles }), ...(of !== "profiles" && { batches }) };
}
