// The rules page. A rule starts captures automatically.

import { pageUrl, recordPath } from "../lib/address.js";
import { call, getAllPages } from "../lib/api.js";
import { div, element, fill, link, muted, prose, refill, slot } from "../lib/dom.js";
import { action, confirmed, emptyState, poll, problemBox } from "../lib/feedback.js";
import { isInUse } from "../lib/interaction.js";
import { describeService } from "../lib/session.js";
import { showAccount } from "../lib/shell.js";
import { actions, card, facts, pageHead, status, when } from "../lib/widgets.js";
import {
  bytes,
  duration,
  isUntimed,
  kindName,
  plural,
  printable,
  roughTime,
  secondsSince,
  selectorText,
} from "../lib/text.js";
import { createDestinations } from "./rules/destinations.js";
import { createRuleForm } from "./rules/rule-form.js";

const REFRESH_SECONDS = 5;
const READINGS = {
  cpu: (cores) => `${cores.toFixed(2)} cores`,
  rss_growth: (grown) => bytes(Math.max(grown, 0)),
  stall: roughTime,
  memory_limit: (share) => `${(100 * share).toFixed(0)}%`,
};

export async function showRules({ root, signal, service, setTitle }) {
  const [errorSlot, editor] = [slot(), slot()];
  const list = div("rules");
  const destinations = createDestinations(service, signal);

  async function load() {
    const asked = [getAllPages("rules", {}, signal), describeService(signal), destinations.load()];
    const [{ items }, now] = await Promise.all(asked);
    if (now.captures_enabled !== service.captures_enabled) showAccount(now);
    service = now;
    refill(list, items.length ? items.map((rule) => ruleCard(rule, service, load)) : whenEmpty(service));
  }

  async function close(created) {
    fill(editor);
    add.focus();
    if (created) await load();
  }

  async function open() {
    const nodes = (await getAllPages("nodes", { status: "online" }, signal)).items;
    if (!editor.firstChild) fill(editor, createRuleForm(destinations.names, nodes, close));
    editor.querySelector("input").focus();
  }

  const add = action({ class: "primary" }, "New rule", open);
  setTitle("Rules");
  await load();
  const head = pageHead("Rules", muted("Captures that start automatically"), service.isAdmin && actions(add));
  fill(root, head, errorSlot, editor, list, destinations.root);
  poll({ seconds: () => REFRESH_SECONDS, signal, errorSlot }, () => isInUse(list) || isInUse(destinations.list) || load());
}

function whenEmpty(service) {
  const how = service.isAdmin ? "Add one with “New rule”, or" : "An admin adds them here, or";
  const state = emptyState(
    "No rules yet",
    "A rule takes a profile automatically: when CPU stays high, when memory grows, when a thread is stuck, on an alert, or on a schedule.",
    prose(`${how} from a file with \`fleetprof rules apply rules.toml\`.`),
  );
  return div("fp-card", state);
}

function ruleCard(rule, service, reload) {
  const { name, capture, state } = rule;
  const path = `rules/${encodeURIComponent(name)}`;
  const toggle = action({ "data-key": `switch-${name}` }, rule.enabled ? "Turn off" : "Turn on", () =>
    call("PATCH", path, { body: { enabled: !rule.enabled } }).then(reload),
  );
  const remove = action({ "data-key": `delete-${name}` }, "Delete", async () => {
    if (await confirmed(`Delete the rule ${name}?`, "Its captures are kept.", "Delete")) {
      await call("DELETE", path).then(reload);
    }
  });
  const captures = {
    class: "button",
    href: pageUrl("history", { tag: `rule=${name}` }),
    "data-key": `of-${name}`,
  };
  const matching =
    typeof state?.matching === "number" && muted(` · ${plural(state.matching, "process")} now`);
  const cooldown = rule.cooldown ? ` · cooldown ${duration(rule.cooldown)}` : "";
  const span = capture.last ? `of the last ${duration(capture.last)}` : `for ${duration(capture.duration)}`;
  const length = isUntimed(capture.kind) ? "" : ` ${span}`;
  return card(
    div("page-head", [
      element("h2", {}, name),
      rule.enabled ? status("ok", "on") : status("off"),
      actions(element("a", captures, "Show captures"), service.isAdmin && [toggle, remove]),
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

/** The highest current reading, which shows how close the rule is to firing. */
function currentReading({ condition, state }) {
  const format = READINGS[condition.type];
  return format && typeof state?.reading === "number"
    ? muted(` · highest reading now: ${format(state.reading)}`)
    : null;
}

function nextFiring(time, service) {
  if (!service.captures_enabled) return "when captures are switched on again";
  return secondsSince(time) > 0 ? "due now" : when(time);
}

function lastAlert({ time, alert, outcome, detail }) {
  const result = outcome === "captured" ? "Captured." : "Not captured.";
  return [when(time), ` · ${printable(alert)}`, muted(` · ${result} ${printable(detail)}`)];
}

function lastFiring({ last_firing: last, last_capture_gone: isGone, fired_last_hour: recentCount }) {
  if (!last) return muted("not yet");
  const record = last.profiling_id ? last : { ...last, counts: {} };
  const time = isGone
    ? element("span", {}, when(last.time), muted(" (its capture is gone)"))
    : link(pageUrl(recordPath(record)), when(last.time));
  return [time, ` · ${printable(last.detail)}`, muted(` · ${plural(recentCount, "time")} in the last hour`)];
}
