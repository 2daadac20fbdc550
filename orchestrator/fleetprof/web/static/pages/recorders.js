// The recorders page. A recorder has the agents keep the recent past of some processes.

import { go, pageUrl, recordPath } from "../lib/address.js";
import { call, getAllPages, randomKey, submit } from "../lib/api.js";
import { button, div, element, fill, input, muted, prose, refill, slot } from "../lib/dom.js";
import { action, confirmed, emptyState, poll, problemBox } from "../lib/feedback.js";
import { nameFields, reportInForm } from "../lib/forms.js";
import { isInUse } from "../lib/interaction.js";
import { actions, card, facts, pageHead, when } from "../lib/widgets.js";
import { duration, parseDuration, plural, selectorText } from "../lib/text.js";
import { createNotifyField } from "./rules/destinations.js";
import { createSelectorFields, fieldRow } from "./rules/selector-fields.js";

const REFRESH_SECONDS = 3;
const LOOK_BACK_SECONDS = 300;

export async function showRecorders({ root, signal, service, setTitle }) {
  const [errorSlot, editor] = [slot(), slot()];
  const list = div("rules");

  async function load() {
    const { items } = await getAllPages("recorders", {}, signal);
    refill(list, items.length ? items.map((each) => recorderCard(each, service, load)) : whenEmpty(service));
  }

  async function close(created) {
    fill(editor);
    add.focus();
    if (created) await load();
  }

  async function open() {
    const names = (await getAllPages("destinations", {}, signal)).items.map((each) => each.name);
    if (!editor.firstChild) fill(editor, createForm(names, close));
    editor.querySelector("input").focus();
  }

  const add = action({ class: "primary" }, "New recorder", open);
  setTitle("Recorders");
  await load();
  const head = pageHead("Recorders", muted("The recent past of processes"), service.isAdmin && actions(add));
  fill(root, head, errorSlot, editor, list);
  poll({ seconds: () => REFRESH_SECONDS, signal, errorSlot }, () => isInUse(list) || load());
}

function whenEmpty(service) {
  const state = emptyState(
    "No recorders yet",
    "A recorder lets you profile a spike after it has passed, and see what a process did before it died.",
    prose(service.isAdmin ? "Its agents need `--allow-recording`." : "An admin adds them here."),
  );
  return div("fp-card", state);
}

function recorderCard({ name, selector, keep, notify, state, updated_at, updated_by }, service, reload) {
  const last = Math.min(keep, LOOK_BACK_SECONDS);
  const lookBack = action({ "data-key": `look-${name}` }, `Show the last ${duration(last)}`, async () => {
    go(pageUrl(recordPath(await submit("batches", { kind: "cpu", selector, last }, randomKey()))));
  });
  const remove = action({ "data-key": `delete-${name}` }, "Delete", async () => {
    const consequence = "The nodes drop what it has recorded. Stored profiles are kept.";
    if (await confirmed(`Delete the recorder ${name}?`, consequence, "Delete")) {
      await call("DELETE", `recorders/${encodeURIComponent(name)}`).then(reload);
    }
  });
  const deaths = {
    class: "button",
    href: pageUrl("history", { tag: `recorder=${name}` }),
    "data-key": `of-${name}`,
  };
  const mayLookBack = service.mayCapture && service.allowsKind("cpu") && state?.processes !== 0;
  return card(
    div("page-head", [
      element("h2", {}, name),
      actions(mayLookBack && lookBack, element("a", deaths, "Show deaths"), service.isAdmin && remove),
    ]),
    state?.problem ? problemBox(state.problem, "warning") : null,
    facts({
      Selector: selectorText(selector),
      Keeps: duration(keep),
      Notifies: notify.join(", "),
      Recording: state && recordingText(state),
      "Crash loop": state?.exits_capped && `${plural(state.exits_capped, "death")} not stored`,
      Changed: [when(updated_at), ` by ${updated_by}`],
    }),
  );
}

function recordingText({ processes, nodes, rate }) {
  if (!processes) return muted("no process now");
  return `${plural(processes, "process")} on ${plural(nodes, "node")}, at ${rate.toFixed(0)} Hz`;
}

/** `destinations` are names. `onClose` receives whether a recorder was created. */
function createForm(destinations, onClose) {
  const notify = createNotifyField(destinations);
  const name = input({ required: "", placeholder: "web" });
  const keep = input({ required: "", value: "15m" });
  const selector = createSelectorFields();
  const errorSlot = slot();
  nameFields({ name, keep, notify: notify.control });

  async function onsubmit(event) {
    event.preventDefault();
    try {
      const body = { name: name.value.trim(), selector: selector.value(), notify: notify.value() };
      await call("POST", "recorders", { body: { ...body, keep: parseDuration(keep.value, "Keep") } });
      await onClose(true);
    } catch (error) {
      reportInForm(error, event.target, errorSlot);
    }
  }

  return element("form", { class: "fp-card panel", "aria-label": "New recorder", onsubmit }, [
    element("h2", {}, "New recorder"),
    fieldRow({ Name: name, Keep: keep, Notify: notify.control }),
    selector.root,
    errorSlot,
    actions(
      element("button", { class: "primary" }, "Add the recorder"),
      button({ onclick: () => onClose(false) }, "Cancel"),
    ),
  ]);
}
