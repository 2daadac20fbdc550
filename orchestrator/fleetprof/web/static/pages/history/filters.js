// The history's filters: their controls, and the API parameters that they give.

import { serverNow } from "../../lib/api.js";
import { checkbox, input, option, select } from "../../lib/controls.js";
import { KIND_LABELS, pairs, parsePairs } from "../../lib/text.js";
import { element } from "../../viewer/scripts/dom.js";

const STATUSES = ["queued", "running", "finished", "incomplete", "failed", "cancelled"];
/** @type {Record<string, number>} */
const HOURS = { "1h": 1, "6h": 6, "1d": 24, "7d": 7 * 24 };
/** @type {Record<string, [label: string, choices: Strings]>} */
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

/** @param {Strings} params @param {() => void} onChange */
export function createFilters(params, onChange) {
  /** @type {Record<string, Control>} */
  const controls = {};
  for (const [name, placeholder] of Object.entries(TEXTS)) {
    const about = {
      type: "search",
      placeholder,
      "aria-label": placeholder,
      "data-search": name === "node" && "",
    };
    controls[name] = input({ ...about, value: params[name] });
    // Clearing the field applies at once. Other edits wait for Enter, since half a value matches nothing.
    controls[name].addEventListener("input", () => controls[name].value || onChange());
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
    /** @returns {Strings} */
    values: () => ({
      ...Object.fromEntries(Object.entries(controls).map(([name, control]) => [name, control.value.trim()])),
      pinned: pinned.checked ? "true" : "",
    }),
    /** @param {string} name @param {string} value */
    set(name, value) {
      controls[name].value = value;
      onChange();
    },
  };
}

/**
 * `{collection: params}`.
 * @param {Strings} filters
 */
export function sourcesFor({ kind, status, since, of, node, tag, label, pinned }) {
  const params = {
    kind,
    status,
    pinned,
    node_id: node,
    tag: pairs(parsePairs(tag, "Tag")),
    label: pairs(parsePairs(label, "Label")),
    since: since && new Date(serverNow() - HOURS[since] * 3_600_000).toISOString(),
  };
  // Members of a batch are not listed, unless a filter applies to single members.
  const members = of === "profiles" || Boolean(label) || pinned;
  const profiles = { ...params, in_batch: members ? "" : "false" };
  // To the API, an incomplete batch is a finished one.
  if (status === "incomplete") return { batches: { ...params, status: "finished", complete: "false" } };
  const batches = { ...params, complete: status === "finished" };
  return { ...(of !== "batches" && { profiles }), ...(of !== "profiles" && { batches }) };
}
