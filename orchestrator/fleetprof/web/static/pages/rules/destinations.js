// The destinations on the rules page: where rules and recorders send their answers.

import { call } from "../../lib/api.js";
import { input, muted, select, slot } from "../../lib/controls.js";
import { action, problemBox } from "../../lib/feedback.js";
import { nameFields } from "../../lib/forms.js";
import { NEW_DESTINATION } from "../../lib/tables.js";
import { printable } from "../../lib/text.js";
import { actions, card, facts, when } from "../../lib/widgets.js";
import { button, div, element } from "../../viewer/scripts/dom.js";
import { createEditableList } from "./editable-list.js";
import { createForm, fieldRow, itemPath } from "./form.js";

/** @type {Strings} */
const FORMATS = { slack: "Slack", webhook: "Signed webhook" };

/** @param {Service} service @param {AbortSignal} signal */
export function createDestinations(service, signal) {
  const secrets = slot();
  const destinations = createEditableList("destination", {
    style: "destinations",
    card: (destination, buttons) => destinationCard(destination, service, buttons, reload),
    empty: () =>
      muted("None yet. A destination gets the answers of rules and recorders, in chat or as a webhook."),
    form: createDestinationForm,
    onSaved(saved) {
      if (saved.secret) secrets.append(secretCard(saved));
      secrets.lastElementChild?.querySelector("button")?.focus();
    },
    onDelete: "Messages that wait for it are dropped.",
    signal,
  });

  /** @returns {Promise<void>} */
  const reload = () => destinations.load();
  const add = service.isAdmin && actions(destinations.addButton({}));
  const head = div("page-head", [element("h2", {}, "Destinations"), add]);
  const about = { class: "destinations-section", "aria-label": "Destinations" };
  const root = element("section", about, [head, secrets, destinations.editor, destinations.list]);
  return { ...destinations, root };
}

/**
 * @param {Editable["destination"]} destination
 * @param {Service} service
 * @param {CardButtons} buttons
 * @param {() => Promise<void>} reload
 */
function destinationCard({ name, format, host, state }, service, { edit, remove }, reload) {
  const test = action({ "data-key": `test-${name}` }, "Send a test", () =>
    call("POST", `${itemPath("destination", name)}/test`).finally(reload),
  );
  return card(
    div("page-head", [element("h3", {}, name), service.isAdmin && actions(edit, test, remove)]),
    state.problem ? problemBox(state.problem, "warning") : null,
    facts({
      Sends: `${FORMATS[format] ?? format} to ${printable(host)}`,
      "Last delivered": state.delivered_at ? when(state.delivered_at) : muted("not yet"),
    }),
  );
}

/** @param {Editable["destination"]} destination */
function secretCard({ name, secret }) {
  const node = card(
    element("p", {}, `This secret signs the messages to ${name}. It can't be shown again.`),
    element("p", {}, element("code", {}, secret)),
    actions(button({ onclick: () => node.remove() }, "I have copied it")),
  );
  return node;
}

/** @param {string} url */
function defaultFormat(url) {
  const { format, formatByHost } = NEW_DESTINATION;
  const host = URL.canParse(url) ? new URL(url).hostname : "";
  return Object.hasOwn(formatByHost, host) ? formatByHost[host] : format;
}

/**
 * `destination` is null for a new one. The page never has a stored URL, so an empty field keeps it.
 * @param {api.Destination | null} destination
 * @param {OnClose<api.Destination>} onClose
 */
function createDestinationForm(destination, onClose) {
  const stored = destination ? `https://${destination.host}` : "";
  let isPicked = destination !== null && destination.format !== defaultFormat(stored);
  const format = select(
    { onchange: () => (isPicked = true) },
    FORMATS,
    destination?.format ?? defaultFormat(""),
  );
  const url = input({
    required: !destination && "",
    placeholder: destination ? "Unchanged" : "https://hooks.slack.com/services/…",
    oninput: () => {
      if (!isPicked) format.value = defaultFormat(url.value.trim() || stored);
    },
  });
  nameFields({ url, format });

  const read = () => ({ url: url.value.trim() || undefined, format: format.value });
  const hint =
    destination && muted(`Its URL at ${printable(destination.host)} is a secret, and is not shown.`);
  const rows = [fieldRow({ URL: url, Format: format }), hint];
  return createForm("destination", destination, { example: "oncall", rows, read, onClose });
}
