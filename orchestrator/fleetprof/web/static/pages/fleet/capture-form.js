// The capture form, at the bottom of the fleet page. Its kinds and options come from the service's tables.

import { go, pageUrl, recordPath } from "../../lib/address.js";
import { get, randomKey, submit } from "../../lib/api.js";
import { checkbox, field, input, muted, option, prose, select, slot } from "../../lib/controls.js";
import { action, confirmed } from "../../lib/feedback.js";
import { nameFields, reportInForm } from "../../lib/forms.js";
import { KINDS, OPTIONS, PAUSE_EFFECT, SWITCHES } from "../../lib/tables.js";
import { pairs, parsePairs, refusalOf } from "../../lib/text.js";
import { button, div, element, fill } from "../../viewer/scripts/dom.js";
import { count, duration, plural } from "../../viewer/scripts/format.js";
import { showDoctor } from "../record/doctor.js";

// One click can choose a whole fleet, so the user must confirm a capture of more than `above` processes.
const CONFIRMATIONS = {
  traced: { above: 1, cost: "Code is injected into each process, and slows it while it is traced." },
  census: { above: 200, cost: "Each node reads its processes one at a time, on up to one core." },
  other: { above: 200, cost: "Each node samples its processes within its CPU budget." },
};
const PAUSING = `These options pause the process. ${PAUSE_EFFECT}`;
const SAMPLING = {
  auto: "Automatic: never pauses",
  pausing: "Pause for each sample",
  nonpausing: "Never pause the process",
};

/** @param {Service} service @param {{signal: AbortSignal, onClear(): void}} options */
export function createCaptureForm(service, { signal, onClear }) {
  const kinds = Object.keys(KINDS).filter(service.allowsKind);
  const radios = kinds.map((value) =>
    element("input", { type: "radio", name: "kind", value, onchange: draw }),
  );
  const length = input({
    value: duration(Math.min(10, service.limits.max_duration)),
    size: 5,
    "aria-label": "Duration",
  });
  const rate = input({ type: "number", min: 1, max: service.limits.max_rate, placeholder: "automatic" });
  const sampling = select({ onchange: draw }, SAMPLING);
  const repeat = input({ type: "number", min: 1, placeholder: "1" });
  const interval = input({ placeholder: "1s" });
  const tags = input({ placeholder: "release=1.4" });
  const switches = SWITCHES.map((name) => checkbox({ name, onchange: draw }));
  const tense = select(
    { "aria-label": "When", onchange: draw },
    { next: "for the next", last: "of the last" },
  );
  const plainTense = muted("for");
  const lengthField = div("option", plainTense, tense, length);
  const ago = input({ placeholder: "0s" });
  const agoField = field("Ending how long ago", ago);
  /** @type {Record<string, HTMLElement>} */
  const fields = {
    rate: field(OPTIONS.rate.label, rate),
    sampling: field(OPTIONS.sampling.label, sampling),
    repeat: field(OPTIONS.repeat.label, repeat),
    interval: field(OPTIONS.interval.label, interval),
    ...Object.fromEntries(switches.map((box) => [box.name, option(box, OPTIONS[box.name].label)])),
  };
  const check = action({}, "Check permissions", () => showDoctor(targets[0], [kind(), ...switchedOn()]));
  const options = element("div", { class: "capture-options", hidden: "" }, [
    field("Tags", tags),
    agoField,
    Object.values(fields),
    check,
  ]);
  const toggle = button(
    { "aria-expanded": "false", onclick: () => showOptions(Boolean(options.hidden)) },
    "Options",
  );
  const [targetsLabel, purpose, errorSlot] = [element("span", { role: "status" }), muted(), slot()];
  const clear = button({ class: "quiet", onclick: onClear }, "Clear");
  const start = element("button", { class: "primary" }, "Profile");
  const choices = radios.map((radio) =>
    element("label", { title: KINDS[radio.value].purpose }, radio, KINDS[radio.value].label),
  );
  const root = element(
    "form",
    { class: "fp-card capture", "aria-label": "Capture", novalidate: "", onsubmit },
    [
      errorSlot,
      options,
      div("capture-row", [
        div("capture-targets", targetsLabel, clear),
        element("div", { class: "segments", role: "radiogroup", "aria-label": "Kind" }, choices),
        lengthField,
        toggle,
        start,
      ]),
      purpose,
    ],
  );
  nameFields({ "duration last": length, "until ago": ago, rate, sampling, repeat, interval, tags });
  radios[0].checked = true;
  /** @type {api.Process[]} */
  let targets = [];
  /** @type {Map<string, api.Node>} */
  let nodes = new Map();
  let lastAttempt = { text: "", key: "" };

  const kind = () => (radios.find((radio) => radio.checked) ?? radios[0]).value;

  const switchedOn = () =>
    switches.filter((box) => box.checked && !fields[box.name].hidden).map((box) => box.name);

  const pauses = () => !fields.sampling.hidden && sampling.value === "pausing";

  const looksBack = () => !tense.hidden && tense.value === "last";

  async function timeAskedFor() {
    if (!looksBack()) return { duration: length.value };
    const until = ago.value.trim() ? await get("time", { ago: ago.value }, signal) : undefined;
    return { last: length.value, until };
  }

  /** @param {boolean} shown */
  function showOptions(shown) {
    options.hidden = !shown;
    toggle.ariaExpanded = String(shown);
  }

  function draw() {
    const { isCensus, isDump } = KINDS[kind()];
    start.textContent = isDump ? "Dump stacks" : isCensus ? "Take a census" : "Profile";
    lengthField.hidden = isDump || isCensus;
    tense.hidden = !(OPTIONS.last.kinds.includes(kind()) && targets.some((each) => each.recorded_seconds));
    plainTense.hidden = !tense.hidden;
    agoField.hidden = !looksBack();
    for (const [name, each] of Object.entries(fields)) {
      each.hidden = looksBack() || !OPTIONS[name].kinds.includes(kind());
    }
    check.hidden = targets.length !== 1;
    clear.hidden = !targets.length;
    drawRefusals();
  }

  function drawRefusals() {
    const hosts = targets.map((target) => nodes.get(target.node_id));
    const refusals = hosts.map((node) => refusalOf(node, [kind(), ...switchedOn()])).filter(Boolean);
    const where = refusals.length < targets.length ? `${count(refusals.length)} of these will fail. ` : "";
    const caution = refusals.length ? where + refusals[0] : pauses() && PAUSING;
    fill(purpose, prose(caution || KINDS[kind()].purpose));
    purpose.className = caution ? "caution" : "fp-muted";
    start.disabled = refusals.length === targets.length;
    for (const box of switches) {
      const isOff = hosts.length > 0 && hosts.every((node) => refusalOf(node, [box.name]));
      box.disabled = isOff && !box.checked;
      const note = isOff && muted(`(off on ${hosts.length > 1 ? "these nodes" : "this node"})`);
      if (isOff !== Boolean(fields[box.name].querySelector("span"))) {
        fill(fields[box.name], box, OPTIONS[box.name].label, note);
      }
    }
  }

  async function request() {
    const named = targets.map(({ node_id, pid, process_key }) => ({ node_id, pid, process_key }));
    return {
      kind: kind(),
      ...(named.length > 1 ? { targets: named } : named[0]),
      ...(!lengthField.hidden && (await timeAskedFor())),
      ...(!fields.rate.hidden && rate.value && { rate: Number(rate.value) }),
      ...(!fields.sampling.hidden && { sampling: sampling.value }),
      ...(!fields.repeat.hidden && repeat.value && { repeat: Number(repeat.value) }),
      ...(!fields.interval.hidden && interval.value && { interval: interval.value }),
      ...Object.fromEntries(switchedOn().map((name) => [name, true])),
      tags: parsePairs(tags.value, "Tags"),
    };
  }

  function isConfirmed() {
    const { isTraced, isCensus } = KINDS[kind()];
    const { above, cost } = CONFIRMATIONS[isTraced ? "traced" : isCensus ? "census" : "other"];
    if (targets.length <= above) return true;
    return confirmed(
      `Capture from ${plural(targets.length, "process")}?`,
      pauses() ? PAUSING : cost,
      "Capture",
    );
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (start.disabled || start.ariaBusy) return;
    start.ariaBusy = "true";
    try {
      const body = await request();
      if (!(await isConfirmed())) return;
      // A request whose reply was lost may have arrived, so an identical request reuses its key.
      if (lastAttempt.text !== JSON.stringify(body))
        lastAttempt = { text: JSON.stringify(body), key: randomKey() };
      const record = await submit("targets" in body ? "batches" : "profiles", body, lastAttempt.key);
      if (!signal.aborted) go(pageUrl(recordPath(record)));
    } catch (error) {
      reportInForm(error, root, errorSlot);
    } finally {
      start.ariaBusy = null;
    }
  }

  return {
    root,
    submit: () => root.requestSubmit(),
    /**
     * `hidden` is how many of the chosen processes the search hides.
     * @param {api.Process[]} chosen
     * @param {number} hidden
     * @param {Map<string, api.Node>} allNodes
     */
    show(chosen, hidden, allNodes) {
      [targets, nodes] = [chosen, allNodes];
      const [first] = targets;
      const named =
        targets.length === 1 ? `pid ${first.pid} on ${first.node_id}` : plural(targets.length, "process");
      const text = targets.length
        ? `${named}${hidden ? ` (${count(hidden)} hidden by the search)` : ""}`
        : "Choose processes";
      if (targetsLabel.textContent !== text) targetsLabel.textContent = text;
      draw();
    },
    /** @param {CaptureOptions} record */
    takeOptionsOf(record) {
      (radios.find((radio) => radio.value === record.kind) ?? radios[0]).checked = true;
      [length.value, rate.value, sampling.value] = [
        duration(record.duration),
        String(record.rate ?? ""),
        record.sampling,
      ];
      [repeat.value, interval.value] =
        record.repeat > 1 ? [String(record.repeat), duration(record.interval)] : ["", ""];
      tense.value = record.last || record.since ? "last" : "next";
      // Drop the tags that would make the new capture look like one from a rule, a recorder or a lag watcher.
      const { trigger, rule, recorder, route, ...own } = record.tags;
      tags.value = pairs(own).join(", ");
      for (const [index, name] of SWITCHES.entries()) switches[index].checked = Boolean(record[name]);
      const typed = [tags, rate, repeat].some((each) => each.value);
      showOptions(typed || sampling.value !== "auto" || switches.some((box) => box.checked));
    },
  };
}
