// The form of a rule. Amounts go to the API as they are typed, such as 10m, 200MiB or 90%.
// A field shows the API's default for the chosen condition, until it has a value of its own.

import { checkbox, field, input, LABELS, option, prose, select, slot } from "../../lib/controls.js";
import { nameFields } from "../../lib/forms.js";
import { NEW_RULES, OPTIONS, SWITCHES } from "../../lib/tables.js";
import { isUntimed, KIND_LABELS, pairs, parsePairs, refusalOf } from "../../lib/text.js";
import { div, element, fill } from "../../viewer/scripts/dom.js";
import { duration, plural, size } from "../../viewer/scripts/format.js";
import { createForm } from "./form.js";
import { createNotifyFields } from "./notify-fields.js";
import { createSelectorFields } from "./selector-fields.js";

/**
 * Only a field that may be empty has a placeholder.
 * @typedef {[label: string, toText: (value: never) => string, placeholder?: string]} FieldSpec
 */
/** @typedef {Record<string, ReturnType<typeof createField>>} Fields */
/**
 * @typedef {Params & {
 *   condition: Rule["condition"],
 *   capture: Params & Partial<api.RuleCapture>,
 *   selector?: api.Selector,
 *   notify?: string[],
 * }} Spec
 */

/** @param {number} share */
const percent = (share) => `${Number((100 * share).toFixed(7))}%`;
/** @param {Strings} mapping */
const pairsText = (mapping) => pairs(mapping).join(", ");
/** @type {FieldSpec} */
const SAMPLE = ["Most processes", String, "all"];

/** @type {Record<string, [label: string, fields: Record<string, FieldSpec>]>} */
const CONDITIONS = {
  cpu: ["CPU stays high", { above_cores: ["Above (cores)", String], for: ["For", duration] }],
  rss_growth: [
    "Memory grows",
    { by_bytes: ["By", size], within: ["Within", duration], warm_up: ["Warm-up", duration] },
  ],
  memory_limit: ["Memory nears its limit", { above_share: ["Above", percent] }],
  stall: ["A thread is stuck", { for: ["For", duration] }],
  alert: [
    "An alert fires",
    {
      labels: ["Alert's labels", pairsText, "alertname=HighLatency"],
      map: [LABELS.map, pairsText, "pod=k8s_pod, instance=node"],
      sample: SAMPLE,
    },
  ],
  interval: [
    "On a schedule",
    { every: ["Every", duration], jitter: ["Random delay", duration, "up to a tenth"], sample: SAMPLE },
  ],
};
/** @type {Record<string, FieldSpec>} */
const CAPTURE = {
  duration: ["Duration", duration],
  last: [LABELS.last, duration],
  repeat: [LABELS.repeat, String],
  interval: [LABELS.interval, duration],
};
/** @type {Record<string, FieldSpec>} */
const LIMITS = {
  cooldown: ["Cooldown", duration],
  max_per_hour: [LABELS.max_per_hour, String, "automatic"],
  keep: ["Results to keep", String],
};

/**
 * @template From, To
 * @param {Record<string, From>} object
 * @param {(value: From, name: string) => To} change
 */
const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value, name)]));
/** @template Value @param {Record<string, Value>} object @param {(name: string) => boolean} test */
const filterKeys = (object, test) =>
  Object.fromEntries(Object.entries(object).filter(([name]) => test(name)));
/** @param {string} name @param {string} kind */
const fits = (name, kind) => !OPTIONS[name] || OPTIONS[name].kinds.includes(kind);

/**
 * A rule as it is sent: without its state, and without the values that the API derives from others.
 * @param {Rule} rule
 */
function specOf({ state, description, updated_at, updated_by, derived, ...shown }) {
  /** @type {Params} */
  const spec = structuredClone(shown);
  for (const [name, inner] of derived.map((path) => path.split("."))) {
    delete (inner ? /** @type {Params} */ (spec[name]) : spec)[inner ?? name];
  }
  return /** @type {Spec} */ (spec);
}

/**
 * A text field. `own` is its stored value, if that is not the default.
 * @param {string} path
 * @param {FieldSpec} spec
 * @param {unknown} own
 */
function createField(path, [label, toText, placeholder], own) {
  let value = own;
  let isEdited = false;
  const box = input({ placeholder, required: !placeholder && "", oninput: () => (isEdited = true) });
  const show = () =>
    (box.value = value === undefined || value === null ? "" : toText(/** @type {never} */ (value)));
  // For pairs, the placeholder is an example. Elsewhere it names the default, so typing it gives the default.
  /** @param {string} text */
  const parse = (text) =>
    toText === pairsText ? parsePairs(text, label) : text === placeholder ? undefined : text;
  nameFields({ [path]: box });
  show();
  return {
    root: field(label, box),
    /** @param {unknown} byDefault */
    follow(byDefault) {
      if (isEdited || own !== undefined) return;
      value = byDefault;
      show();
    },
    value: () => (!isEdited ? value : box.value.trim() ? parse(box.value.trim()) : undefined),
  };
}

/** @param {Fields} fields */
const valuesOf = (fields) => mapValues(fields, (each) => each.value());
/** @param {Fields} fields */
const rootsOf = (fields) => Object.values(fields).map((each) => each.root);

/**
 * `rule` is null for a new one. `destinations` are names, and `nodes` are those online.
 * @param {Rule | null} rule
 * @param {string[]} destinations
 * @param {api.Node[]} nodes
 * @param {OnClose<Rule>} onClose
 */
export function createRuleForm(rule, destinations, nodes, onClose) {
  /** @type {Spec} */
  const stored = rule ? specOf(rule) : { condition: { type: "cpu" }, capture: {} };
  /** @param {string} type */
  const defaultsOf = (type) => specOf(NEW_RULES[type]);
  const atFirst = defaultsOf(stored.condition.type);
  /** @param {string} name */
  const wasUsed = (name) => rule !== null && fits(name, rule.capture.kind);
  const storedCapture = filterKeys(stored.capture, wasUsed);
  /** @param {Params} values @param {Params} defaults @param {string} name */
  const ownOf = (values, defaults, name) => (values[name] === defaults[name] ? undefined : values[name]);

  const types = mapValues(CONDITIONS, ([label]) => label);
  const type = select({ onchange: draw }, types, stored.condition.type);
  let isKindPicked = ownOf(storedCapture, atFirst.capture, "kind") !== undefined;
  const kind = select({ onchange: pickKind }, KIND_LABELS, stored.capture.kind);
  const conditions = mapValues(CONDITIONS, ([, fields], of) =>
    mapValues(fields, (about, name) => {
      const own = of === stored.condition.type ? stored.condition[name] : undefined;
      return createField(name === "labels" ? "condition.labels" : name, about, own);
    }),
  );
  const options = mapValues(CAPTURE, (about, name) =>
    createField(name, about, ownOf(storedCapture, atFirst.capture, name)),
  );
  const limits = mapValues(LIMITS, (about, name) => createField(name, about, ownOf(stored, atFirst, name)));
  const switches = Object.fromEntries(
    SWITCHES.map((name) => [name, checkbox({ onchange: showRefusal }, Boolean(stored.capture[name]))]),
  );
  const selector = createSelectorFields(stored.selector);
  const notify = createNotifyFields(destinations, stored.notify);
  const [conditionRow, captureRow] = [
    div("fields", field("When", type)),
    div("fields", field("Capture", kind)),
  ];
  const [switchRow, refusal] = [div("actions slot"), slot()];
  nameFields({ kind });

  const looksBack = () => Boolean(stored.capture.last) && fits("last", kind.value);
  /** @param {string} name */
  const isShown = (name) =>
    name === "duration" ? !isUntimed(kind.value) && !looksBack() : name === "last" ? looksBack() : true;
  /** @template Value @param {Record<string, Value>} fields */
  const forKind = (fields) => filterKeys(fields, (name) => fits(name, kind.value));
  const shownOptions = () => filterKeys(forKind(options), isShown);

  function pickKind() {
    isKindPicked = true;
    draw();
  }

  function draw() {
    const defaults = defaultsOf(type.value);
    if (!isKindPicked) kind.value = NEW_RULES[type.value].capture.kind;
    /** @type {[Fields, Params][]} */
    const groups = [
      [conditions[type.value], defaults.condition],
      [options, defaults.capture],
      [limits, defaults],
    ];
    for (const [fields, values] of groups) {
      for (const name in fields) fields[name].follow(values[name]);
    }
    fillAfterFirst(conditionRow, rootsOf(conditions[type.value]));
    fillAfterFirst(captureRow, rootsOf(shownOptions()));
    fill(switchRow, Object.values(mapValues(forKind(switches), (box, name) => option(box, LABELS[name]))));
    showRefusal();
  }

  function showRefusal() {
    const used = Object.keys(forKind(switches)).filter((name) => switches[name].checked);
    const reasons = nodes.map((node) => refusalOf(node, [kind.value, ...used])).filter(Boolean);
    const text = `It will fail on ${reasons.length} of ${plural(nodes.length, "node")}. ${reasons[0]}`;
    fill(refusal, reasons.length > 0 && element("p", { class: "caution" }, prose(text)));
  }

  const read = () => ({
    selector: type.value === "alert" && selector.isEmpty() ? undefined : selector.value(),
    notify: notify.value(),
    condition: { type: type.value, ...valuesOf(conditions[type.value]) },
    capture: {
      // The options that the form doesn't show stay, if the kind takes them.
      ...forKind(stored.capture),
      ...mapValues(forKind(switches), (box) => box.checked),
      ...valuesOf(shownOptions()),
      kind: kind.value,
    },
    ...valuesOf(limits),
  });

  draw();
  const limitRow = div("fields", rootsOf(limits));
  const rows = [selector.root, conditionRow, captureRow, switchRow, refusal, limitRow, notify.root];
  return createForm("rule", rule, { example: "hot-web-workers", rows, read, specOf, onClose });
}

/**
 * The first field stays in the document, so that it keeps the focus.
 * @param {HTMLElement} row
 * @param {HTMLElement[]} fields
 */
function fillAfterFirst(row, fields) {
  while (row.children.length > 1) row.lastChild?.remove();
  row.append(...fields);
}
