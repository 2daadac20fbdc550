// The bar under the fleet: what to capture from the chosen processes.

import { go, pageUrl, recordPath } from "../../lib/address.js";
import { randomKey, submit } from "../../lib/api.js";
import {
  button,
  checkbox,
  element,
  field,
  fill,
  input,
  muted,
  option,
  prose,
  select,
} from "../../lib/dom.js";
import { action, confirmed, report } from "../../lib/feedback.js";
import { KINDS, count, duration, pairs, parseDuration, parsePairs, plural } from "../../lib/text.js";
import { showDoctor } from "../record/doctor.js";

const SAMPLED = ["cpu", "wall", "gil"];
// One click chooses a whole fleet, so more than this many are asked about first.
const UNASKED = { memory: 1, other: 200 };
const PURPOSES = {
  cpu: "Where running threads spend their time. For a process that is busy.",
  wall: "Where all threads spend their time, waiting too. For a process that is slow but not busy.",
  gil: "Where the holder of the GIL spends its time.",
  stacks: "Every thread's stack, now. For a process that hangs.",
  memory: "What allocates memory. It injects code into the process, and slows it while it runs.",
};
const SWITCHES = {
  native: ["Native frames", Object.keys(KINDS)],
  subprocesses: ["Child processes", [...SAMPLED, "stacks"]],
  locals: ["Local variables", ["stacks"]],
  leaks: ["Only what is not freed", ["memory"]],
  trace_python_allocators: ["Small objects too (slower)", ["memory"]],
};
const SAMPLING = {
  auto: "Automatic",
  pausing: "Pausing: exact stacks",
  nonpausing: "Never pause the process",
};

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
  const sampling = select({}, SAMPLING);
  const tags = input({ placeholder: "release=1.4" });
  const switches = Object.entries(SWITCHES).map(([name, [label, goesWith]]) => {
    const box = checkbox({ name });
    return { name, box, goesWith, root: option(box, label) };
  });
  const [lengthField, rateField, samplingField] = [
    element("label", { class: "option" }, muted("for"), length),
    field("Samples a second", rate),
    field("Sampling", sampling),
  ];
  const check = action({}, "Check permissions", () => showDoctor(targets[0]));
  const options = element("div", { class: "capture-options", hidden: "" }, [
    field("Tags", tags),
    rateField,
    samplingField,
    switches.map((each) => each.root),
    check,
  ]);
  const toggle = button({ "aria-expanded": "false", onclick: () => showOptions(options.hidden) }, "Options");
  const [who, purpose, trouble] = [
    element("span", { role: "status" }),
    muted(),
    element("div", { class: "slot" }),
  ];
  const clear = button({ class: "quiet", onclick: onClear }, "Clear");
  const start = element("button", { class: "primary" }, "Profile");
  const choices = radios.map((radio) =>
    element("label", { title: PURPOSES[radio.value] }, radio, KINDS[radio.value]),
  );
  const root = element(
    "form",
    { class: "fp-card capture", "aria-label": "Capture", novalidate: "", onsubmit },
    [
      trouble,
      options,
      element("div", { class: "capture-row" }, [
        element("div", { class: "capture-who" }, who, clear),
        element("div", { class: "segments", role: "radiogroup", "aria-label": "Kind" }, choices),
        lengthField,
        toggle,
        start,
      ]),
      purpose,
    ],
  );
  radios[0].checked = true;
  let targets = [];
  let nodes = new Map();
  let lastTry = {};

  const kind = () => radios.find((radio) => radio.checked).value;

  function showOptions(shown) {
    options.hidden = !shown;
    toggle.ariaExpanded = shown;
  }

  function draw() {
    const refusing = targets.filter((target) => nodes.get(target.node_id)?.kinds.includes(kind()) === false);
    const flag = kind() === "memory" ? "--allow-memory" : `--allow-kind ${kind()}`;
    const where = refusing.length < targets.length ? `${count(refusing.length)} of these will fail. ` : "";
    const refusal = () =>
      `${where}The agent of ${refusing[0].node_id} takes this kind only with \`${flag}\`.`;
    fill(purpose, prose(refusing.length ? refusal() : PURPOSES[kind()]));
    purpose.className = refusing.length ? "caution" : "fp-muted";
    start.disabled = refusing.length === targets.length;
    start.textContent = kind() === "stacks" ? "Dump stacks" : "Profile";
    lengthField.hidden = kind() === "stacks";
    rateField.hidden = !SAMPLED.includes(kind());
    samplingField.hidden = kind() === "memory";
    for (const each of switches) each.root.hidden = !each.goesWith.includes(kind());
    check.hidden = targets.length !== 1;
    clear.hidden = !targets.length;
  }

  function request() {
    const named = targets.map(({ node_id, pid, process_key }) => ({ node_id, pid, process_key }));
    const on = switches.filter((each) => each.box.checked && !each.root.hidden);
    return {
      kind: kind(),
      ...(named.length > 1 ? { targets: named } : named[0]),
      ...(!lengthField.hidden && { duration: parseDuration(length.value, "Duration") }),
      ...(!rateField.hidden && rate.value && { rate: Number(rate.value) }),
      ...(!samplingField.hidden && { sampling: sampling.value }),
      ...Object.fromEntries(on.map((each) => [each.name, true])),
      tags: parsePairs(tags.value, "Tags"),
    };
  }

  function isMeant({ kind, targets = [] }) {
    if (targets.length <= (UNASKED[kind] ?? UNASKED.other)) return true;
    const cost =
      kind === "memory"
        ? "Each has code injected, and is slowed while it is traced."
        : "Each may be paused briefly.";
    return confirmed(`Capture from ${plural(targets.length, "process")}?`, cost, "Capture");
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (start.disabled || start.ariaBusy) return;
    start.ariaBusy = "true";
    try {
      const body = request();
      if (!(await isMeant(body))) return;
      // A request whose reply was lost may have arrived, so the same one keeps its key.
      if (lastTry.text !== JSON.stringify(body)) lastTry = { text: JSON.stringify(body), key: randomKey() };
      const record = await submit(body.targets ? "batches" : "profiles", body, lastTry.key);
      if (!signal.aborted) go(pageUrl(recordPath(record)));
    } catch (error) {
      report(error, (box) => fill(trouble, box));
    } finally {
      start.ariaBusy = null;
    }
  }

  return {
    root,
    submit: () => root.requestSubmit(),
    /** `hidden` is how many of them the search hides. */
    show(chosen, hidden, allNodes) {
      [targets, nodes] = [chosen, allNodes];
      const [first] = targets;
      const named =
        targets.length === 1 ? `pid ${first.pid} on ${first.node_id}` : plural(targets.length, "process");
      const text = targets.length
        ? `${named}${hidden ? ` (${count(hidden)} out of sight)` : ""}`
        : "Choose processes";
      if (who.textContent !== text) who.textContent = text;
      draw();
    },
    takeOptionsOf(record) {
      (radios.find((radio) => radio.value === record.kind) ?? radios[0]).checked = true;
      [length.value, rate.value, sampling.value] = [
        duration(record.duration),
        record.rate ?? "",
        record.sampling,
      ];
      // These would pass it off as one that a rule or a watcher took.
      const { trigger, rule, route, ...own } = record.tags;
      tags.value = pairs(own).join(", ");
      for (const each of switches) each.box.checked = record[each.name];
      showOptions(
        Boolean(tags.value || rate.value || sampling.value !== "auto" || switches.some((s) => s.box.checked)),
      );
    },
  };
}
