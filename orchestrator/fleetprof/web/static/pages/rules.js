// The rules page. A rule starts captures automatically.

import { pageUrl, recordPath } from "../lib/address.js";
import { call, getAllPages } from "../lib/api.js";
import { link, muted, prose, slot } from "../lib/controls.js";
import { action, emptyState, poll, problemBox } from "../lib/feedback.js";
import { isInUse } from "../lib/interaction.js";
import { describeService } from "../lib/session.js";
import { showAccount } from "../lib/shell.js";
import { isUntimed, kindName, printable, secondsSince, selectorText } from "../lib/text.js";
import { actions, card, facts, pageHead, status, when } from "../lib/widgets.js";
import { div, element, fill } from "../viewer/scripts/dom.js";
import { bytes, duration, plural, roughTime } from "../viewer/scripts/format.js";
import { createDestinations } from "./rules/destinations.js";
import { createEditableList } from "./rules/editable-list.js";
import { itemPath } from "./rules/form.js";
import { createRuleForm } from "./rules/rule-form.js";

const REFRESH_SECONDS = 5;
/** @type {Partial<Record<string, (reading: number) => string>>} */
const READINGS = {
  cpu: (cores) => `${cores.toFixed(2)} cores`,
  rss_growth: (grown) => bytes(Math.max(grown, 0)),
  stall: roughTime,
  memory_limit: (share) => `${(100 * share).toFixed(0)}%`,
};

/** @param {Page} page */
export async function showRules({ root, signal, service, setTitle }) {
  const errorSlot = slot();
  const destinations = createDestinations(service, signal);
  const rules = createEditableList("rule", {
    style: "rules",
    card: (rule, buttons) => ruleCard(rule, service, buttons, load),
    empty: () => whenEmpty(service),
    async form(rule, onClose) {
      const nodes = (await getAllPages("nodes", { status: "online" }, signal)).items;
      return createRuleForm(rule, destinations.names(), nodes, onClose);
    },
    onDelete: "Its captures are kept.",
    signal,
  });

  async function load() {
    // A rule's card says whether captures are switched on, so the service is asked first.
    const now = await describeService(signal);
    if (now.captures_enabled !== service.captures_enabled) showAccount(now);
    service = now;
    await Promise.all([rules.load(), destinations.load()]);
  }

  setTitle("Rules");
  await load();
  const add = service.isAdmin && actions(rules.addButton({ class: "primary" }));
  const head = pageHead("Rules", muted("Captures that start automatically"), add);
  fill(root, head, errorSlot, rules.editor, rules.list, destinations.root);
  const isBusy = () => isInUse(rules.list) || isInUse(destinations.list);
  poll({ seconds: () => REFRESH_SECONDS, signal, errorSlot }, () => isBusy() || load());
}

/** @param {Service} service */
function whenEmpty(service) {
  const how = service.isAdmin ? "Add one with “New rule”, or" : "An admin adds them here, or";
  const state = emptyState(
    "No rules yet",
    "A rule takes a profile automatically: when CPU stays high, when memory grows, when a thread is stuck, on an alert, or on a schedule.",
    prose(`${how} from a file with \`fleetprof rules apply rules.toml\`.`),
  );
  return div("fp-card", state);
}

/**
 * @param {Rule} rule
 * @param {Service} service
 * @param {CardButtons} buttons
 * @param {() => Promise<void>} reload
 */
function ruleCard(rule, service, { edit, remove }, reload) {
  const { name, capture, state } = rule;
  const toggle = action({ "data-key": `switch-${name}` }, rule.enabled ? "Turn off" : "Turn on", () =>
    call("PATCH", itemPath("rule", name), { body: { enabled: !rule.enabled } }).then(reload),
  );
  const captures = {
    class: "button",
    href: pageUrl("history", { tag: `rule=${name}` }),
    "data-key": `of-${name}`,
  };
  const matching =
    typeof state?.matching === "number" && muted(` · ${plural(state.matching, "process")} now`);
  const cooldown = rule.cooldown ? ` · cooldown ${duration(rule.cooldown)}` : "";
  const span = capture.last ? `of the last ${duration(capture.last)}` : `for ${duration(capture.duration)}`;
  const dumps = capture.repeat > 1 ? `, ${capture.repeat} dumps` : "";
  const length = isUntimed(capture.kind) ? dumps : ` ${span}`;
  return card(
    div("page-head", [
      element("h2", {}, name),
      rule.enabled ? status("ok", "on") : status("off"),
      actions(element("a", captures, "Show captures"), service.isAdmin && [edit, toggle, remove]),
    ]),
    state?.problem ? problemBox(state.problem, "warning") : null,
    facts({
      When: [element("strong", {}, printable(rule.description)), currentReading(rule)],
      Selector: [selectorText(rule.selector), matching],
      Capture: [
        `${kindName(capture.kind)}${length}`,
        muted(`${cooldown} · at most ${rule.max_per_hour} an hour · keeps ${rule.keep}`),
      ],
      Notifies: rule.notify.join(", "),
      "Last alert": state?.last_alert && lastAlert(state.last_alert),
      "Last fired": state && lastFiring(state),
      Next: rule.enabled && state?.next_at && nextFiring(state.next_at, service),
    }),
  );
}

/**
 * The highest current reading, which shows how close the rule is to firing.
 * @param {Rule} rule
 */
function currentReading({ condition, state }) {
  const format = READINGS[condition.type];
  return format && typeof state?.reading === "number"
    ? muted(` · highest reading now: ${format(state.reading)}`)
    : null;
}

/** @param {string} time @param {Service} service */
function nextFiring(time, service) {
  if (!service.captures_enabled) return "when captures are switched on again";
  return secondsSince(time) > 0 ? "due now" : when(time);
}

/** @param {api.AlertOutcome} alert */
function lastAlert({ time, alert, outcome, detail }) {
  const result = outcome === "captured" ? "Captured." : "Not captured.";
  return [when(time), ` · ${printable(alert)}`, muted(` · ${result} ${printable(detail)}`)];
}

/** @param {api.RuleState} state */
function lastFiring({ last_firing: last, last_capture_gone: isGone, fired_last_hour: recentCount }) {
  if (!last) return muted("not yet");
  const record = /** @type {RecordId} */ (last);
  const time = isGone
    ? element("span", {}, when(last.time), muted(" (its capture is gone)"))
    : link(pageUrl(recordPath(record)), when(last.time));
  return [time, ` · ${printable(last.detail)}`, muted(` · ${plural(recentCount, "time")} in the last hour`)];
}
