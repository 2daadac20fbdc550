// Rules: captures that start by themselves.

import { pageUrl, recordPath } from "../lib/address.js";
import { call, everything } from "../lib/api.js";
import { button, element, fill, isInUse, link, muted, prose, refill } from "../lib/dom.js";
import { action, confirmed, emptyState, keepFresh, problemBox } from "../lib/feedback.js";
import { actions, card, facts, pageHead, status, when } from "../lib/widgets.js";
import { bytes, duration, kindName, plural, printable, selectorText } from "../lib/text.js";
import { createRuleForm } from "./rules/rule-form.js";

const REFRESH_SECONDS = 5;
const READINGS = {
  cpu: (cores) => `${cores.toFixed(2)} cores`,
  rss_growth: (grown) => bytes(Math.max(grown, 0)),
  memory_limit: (share) => `${(100 * share).toFixed(0)}%`,
};

export async function showRules({ root, signal, service, setTitle }) {
  const [trouble, editor] = [1, 2].map(() => element("div", { class: "slot" }));
  const list = element("div", { class: "rules" });

  async function load() {
    const { items } = await everything("rules", {}, signal);
    refill(list, items.length ? items.map((rule) => ruleCard(rule, service, load)) : whenEmpty(service));
  }

  async function close(created) {
    fill(editor);
    add.focus();
    if (created) await load();
  }

  function open() {
    fill(editor, createRuleForm(close));
    editor.querySelector("input").focus();
  }

  const add = button({ class: "primary", onclick: open }, "New rule");
  setTitle("Rules");
  await load();
  const head = pageHead("Rules", muted("Captures that start by themselves"), service.isAdmin && actions(add));
  fill(root, head, trouble, editor, list);
  keepFresh({ seconds: () => REFRESH_SECONDS, signal, trouble }, () => isInUse(list) || load());
}

function whenEmpty(service) {
  const how = service.isAdmin ? "Add one with “New rule”, or" : "An admin adds them here, or";
  const state = emptyState(
    "No rules yet",
    "A rule takes a profile while nobody is watching: when CPU stays high, when memory grows, or on a schedule.",
    prose(`${how} from a file with \`fleetprof rules apply rules.toml\`.`),
  );
  return element("div", { class: "fp-card" }, state);
}

function ruleCard(rule, service, reload) {
  const { name, capture, state } = rule;
  const path = `rules/${encodeURIComponent(name)}`;
  const toggle = action({ "data-key": `switch-${name}` }, rule.enabled ? "Turn off" : "Turn on", () =>
    call("PATCH", path, { body: { enabled: !rule.enabled } }).then(reload),
  );
  const remove = action({ "data-key": `delete-${name}` }, "Delete", async () => {
    if (await confirmed(`Delete the rule ${name}?`, "What it has captured stays.", "Delete")) {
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
  const rest = rule.cooldown ? ` · rests ${duration(rule.cooldown)}` : "";
  const length = capture.kind === "stacks" ? "" : ` for ${duration(capture.duration)}`;
  return card(
    element("div", { class: "page-head" }, [
      element("h2", {}, name),
      rule.enabled ? status("ok", "on") : status("off"),
      actions(element("a", captures, "Its captures"), service.isAdmin && [toggle, remove]),
    ]),
    state?.problem ? problemBox(state.problem, "warning") : null,
    facts({
      When: [element("strong", {}, printable(rule.description)), nearness(rule)],
      In: [selectorText(rule.selector), matching],
      Takes: [
        `${kindName(capture.kind)}${length}`,
        muted(`${rest} · at most ${rule.max_per_hour} an hour · keeps ${rule.keep}`),
      ],
      "Last fired": state && lastFiring(state),
      Next: rule.enabled && state?.next_at && when(state.next_at),
    }),
  );
}

/** How near the rule is to firing. */
function nearness({ condition, state }) {
  const words = READINGS[condition.type];
  return words && typeof state?.reading === "number"
    ? muted(` · the highest now: ${words(state.reading)}`)
    : null;
}

function lastFiring({ last_firing: last, fired_last_hour: lately }) {
  if (!last) return muted("not yet");
  const record = last.profiling_id ? last : { ...last, counts: {} };
  const time =
    last.profiling_id || last.batch_id ? link(pageUrl(recordPath(record)), when(last.time)) : when(last.time);
  return [time, ` · ${printable(last.detail)}`, muted(` · ${plural(lately, "time")} in the last hour`)];
}
