// The form for a new rule. Amounts go to the API as they are typed, such as 10m, 200MiB or 90%.

import { call } from "../../lib/api.js";
import { button, div, element, field, fill, input, prose, select, slot } from "../../lib/dom.js";
import { nameFields, reportInForm } from "../../lib/forms.js";
import { refusalOf } from "../../lib/refusals.js";
import { actions } from "../../lib/widgets.js";
import { KIND_LABELS, isUntimed, parseDuration, parsePairs, plural } from "../../lib/text.js";
import { createNotifyField } from "./destinations.js";
import { createSelectorFields, fieldRow } from "./selector-fields.js";

// Each condition's name, and its fields' labels and default values. One with a placeholder takes pairs.
const CONDITIONS = {
  cpu: ["CPU stays high", { above_cores: ["Above (cores)", "0.9"], for: ["For", "30s"] }],
  rss_growth: ["Memory grows", { by_bytes: ["By", "200MiB"], within: ["Within", "10m"] }],
  memory_limit: ["Memory nears its limit", { above_share: ["Above", "90%"] }],
  stall: ["A thread is stuck", { for: ["For", "60s"] }],
  alert: [
    "An alert fires",
    { labels: ["Alert's labels", "", "alertname=HighLatency"], map: ["Map", "", "pod=k8s_pod, instance=node"] },
  ],
  interval: ["On a schedule", { every: ["Every", "1h"] }],
};

/** `destinations` are names, and `nodes` are those online. `onClose` receives whether a rule was created. */
export function createRuleForm(destinations, nodes, onClose) {
  const notify = createNotifyField(destinations);
  const name = input({ required: "", placeholder: "hot-web-workers" });
  const selector = createSelectorFields();
  const names = Object.fromEntries(Object.entries(CONDITIONS).map(([type, [label]]) => [type, label]));
  const type = select({ onchange: showCondition }, names);
  const kind = select({ onchange: showKind }, KIND_LABELS);
  const [length, cooldown] = ["10s", "10m"].map((value) => input({ value, required: "" }));
  const condition = div("fields", field("When", type));
  const errorSlot = slot();
  const refusal = slot();
  let amounts;
  nameFields({ name, kind, duration: length, cooldown, notify: notify.control });

  function showKind() {
    length.disabled = isUntimed(kind.value);
    const reasons = nodes.map((node) => refusalOf(node, kind.value)).filter(Boolean);
    const text = `It will fail on ${reasons.length} of ${plural(nodes.length, "node")}. ${reasons[0]}`;
    fill(refusal, reasons.length > 0 && element("p", { class: "caution" }, prose(text)));
  }

  function showCondition() {
    cooldown.disabled = type.value === "interval";
    if (type.value === "stall") kind.value = "stacks";
    if (["rss_growth", "memory_limit"].includes(type.value)) kind.value = "heap";
    showKind();
    const fields = Object.entries(CONDITIONS[type.value][1]);
    amounts = fields.map(([key, [label, value, placeholder]]) => {
      const box = input(placeholder ? { placeholder } : { value, required: "" });
      nameFields({ [key === "labels" ? "condition.labels" : key]: box });
      const pairs = () => (box.value.trim() ? parsePairs(box.value, label) : undefined);
      return [key, box, placeholder ? pairs : () => box.value.trim()];
    });
    while (condition.children.length > 1) condition.lastChild.remove();
    condition.append(...fields.map(([, [label]], index) => field(label, amounts[index][1])));
  }

  function rule() {
    return {
      name: name.value.trim(),
      selector: type.value === "alert" && selector.isEmpty() ? undefined : selector.value(),
      notify: notify.value(),
      condition: {
        type: type.value,
        ...Object.fromEntries(amounts.map(([key, , read]) => [key, read()])),
      },
      capture: {
        kind: kind.value,
        ...(!length.disabled && { duration: parseDuration(length.value, "Duration") }),
      },
      ...(!cooldown.disabled && { cooldown: parseDuration(cooldown.value, "Cooldown") }),
    };
  }

  async function onsubmit(event) {
    event.preventDefault();
    try {
      await call("POST", "rules", { body: rule() });
      await onClose(true);
    } catch (error) {
      reportInForm(error, event.target, errorSlot);
    }
  }

  showCondition();
  return element("form", { class: "fp-card panel", "aria-label": "New rule", onsubmit }, [
    element("h2", {}, "New rule"),
    fieldRow({ Name: name }),
    selector.root,
    condition,
    fieldRow({ Capture: kind, Duration: length, Cooldown: cooldown, Notify: notify.control }),
    refusal,
    errorSlot,
    actions(
      element("button", { class: "primary" }, "Add the rule"),
      button({ onclick: () => onClose(false) }, "Cancel"),
    ),
  ]);
}
