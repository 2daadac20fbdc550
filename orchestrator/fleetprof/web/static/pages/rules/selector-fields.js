// The fields of a selector, for the forms of rules and recorders.

import { div, field, input } from "../../lib/dom.js";
import { nameFields } from "../../lib/forms.js";
import { parsePairs } from "../../lib/text.js";

/** `fields` is `{label: control}`. */
export function fieldRow(fields) {
  return div(
    "fields",
    Object.entries(fields).map(([label, control]) => field(label, control)),
  );
}

export function createSelectorFields() {
  const [match, labels, nodes] = ["gunicorn", "env=prod", "web-*"].map((placeholder) =>
    input({ placeholder }),
  );
  nameFields({ "selector match": match, "selector labels": labels, "selector nodes": nodes });
  return {
    root: fieldRow({ "Command contains": match, Labels: labels, Nodes: nodes }),
    isEmpty: () => [match, labels, nodes].every((box) => !box.value.trim()),
    value: () => ({
      match: match.value.trim() || null,
      labels: parsePairs(labels.value, "Labels"),
      nodes: nodes.value.split(/[\s,]+/).filter(Boolean),
    }),
  };
}
