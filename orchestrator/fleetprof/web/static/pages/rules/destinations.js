// The destinations on the rules page: where rules and recorders send their answers.

import { call, getAllPages } from "../../lib/api.js";
import { button, div, element, fill, input, muted, refill, select, slot } from "../../lib/dom.js";
import { action, confirmed, problemBox } from "../../lib/feedback.js";
import { nameFields, reportInForm } from "../../lib/forms.js";
import { actions, card, facts, when } from "../../lib/widgets.js";
import { printable } from "../../lib/text.js";
import { fieldRow } from "./selector-fields.js";

const FORMATS = { slack: "Slack", webhook: "Signed webhook" };

export function createDestinations(service, signal) {
  const [editor, list] = [slot(), div("destinations")];
  const add = button({ onclick: open }, "New destination");
  const section = { root: null, list, names: [], load };

  async function load() {
    const { items } = await getAllPages("destinations", {}, signal);
    section.names = items.map((each) => each.name);
    const none = muted("None yet. A destination gets the answers of rules and recorders, in chat or as a webhook.");
    refill(list, items.length ? items.map((each) => destinationCard(each, service, load)) : none);
  }

  function open() {
    if (!editor.querySelector("form")) fill(editor, createForm(close));
    editor.querySelector("input").focus();
  }

  async function close(added) {
    fill(editor, added?.secret && secretCard(added, () => close()));
    add.focus();
    if (added) await load();
  }

  const head = div("page-head", [element("h2", {}, "Destinations"), service.isAdmin && actions(add)]);
  const about = { class: "destinations-section", "aria-label": "Destinations" };
  section.root = element("section", about, [head, editor, list]);
  return section;
}

/** The field of a rule's or a recorder's form. Its `value()` is a list of names. */
export function createNotifyField(names) {
  const control = select({}, { "": "Nobody", ...Object.fromEntries(names.map((name) => [name, name])) });
  control.value = "";
  return { control, value: () => (control.value ? [control.value] : []) };
}

function destinationCard({ name, format, host, state }, service, reload) {
  const path = `destinations/${encodeURIComponent(name)}`;
  const test = action({ "data-key": `test-${name}` }, "Send a test", () =>
    call("POST", `${path}/test`).finally(reload),
  );
  const remove = action({ "data-key": `drop-${name}` }, "Delete", async () => {
    if (await confirmed(`Delete the destination ${name}?`, "Messages that wait for it are dropped.", "Delete")) {
      await call("DELETE", path).then(reload);
    }
  });
  return card(
    div("page-head", [element("h3", {}, name), service.isAdmin && actions(test, remove)]),
    state.problem ? problemBox(state.problem, "warning") : null,
    facts({
      Sends: `${FORMATS[format] ?? format} to ${printable(host)}`,
      "Last delivered": state.delivered_at ? when(state.delivered_at) : muted("not yet"),
    }),
  );
}

function secretCard({ name, secret }, onClose) {
  return card(
    element("p", {}, `This secret signs the messages to ${name}. It can't be shown again.`),
    element("p", {}, element("code", {}, secret)),
    actions(button({ onclick: onClose }, "I have copied it")),
  );
}

/** `onClose` receives the destination, if one was added. */
function createForm(onClose) {
  const name = input({ required: "", placeholder: "oncall" });
  const url = input({ required: "", placeholder: "https://hooks.slack.com/services/…" });
  const format = select({}, FORMATS);
  const errorSlot = slot();
  nameFields({ name, url, format });

  async function onsubmit(event) {
    event.preventDefault();
    try {
      const body = { name: name.value.trim(), url: url.value, format: format.value };
      await onClose(await call("POST", "destinations", { body }));
    } catch (error) {
      reportInForm(error, event.target, errorSlot);
    }
  }

  return element("form", { class: "fp-card panel", "aria-label": "New destination", onsubmit }, [
    fieldRow({ Name: name, URL: url, Format: format }),
    errorSlot,
    actions(
      element("button", { class: "primary" }, "Add the destination"),
      button({ onclick: () => onClose() }, "Cancel"),
    ),
  ]);
}
