// The fields of a selector, for the forms of rules and recorders.

import { input } from "../../lib/controls.js";
import { nameFields } from "../../lib/forms.js";
import { pairs, parsePairs } from "../../lib/text.js";
import { fieldRow } from "./form.js";

/** @param {api.Selector} initial */
export function createSelectorFields(initial = { match: null, labels: {}, nodes: [] }) {
  const match = input({ placeholder: "gunicorn", value: initial.match });
  const labels = input({ placeholder: "env=prod", value: pairs(initial.labels).join(", ") });
  const nodes = input({ placeholder: "web-*", value: initial.nodes.join(", ") });
  nameFields({ "selector match": match, "selector labels": labels, "selector nodes": nodes });
  // Not every value survives being shown as text, such as a match that ends with a space.
  const shown = new Map([match, labels, nodes].map((box) => [box, box.value]));
  /** @param {HTMLInputElement} box */
  const isEdited = (box) => box.value !== shown.get(box);
  return {
    root: fieldRow({ "Command contains": match, Labels: labels, Nodes: nodes }),
    isEmpty: () => [match, labels, nodes].every((box) => !box.value.trim()),
    value: () => ({
      match: isEdited(match) ? match.value.trim() || null : initial.match,
      labels: isEdited(labels) ? parsePairs(labels.value, "Labels") : initial.labels,
      nodes: isEdited(nodes) ? nodes.value.split(/[\s,]+/).filter(Boolean) : initial.nodes,
    }),
  };
}
