// The destinations on the rules page: where rules and recorders send their answers.

import { call, getAllPages } from "../../lib/api.js";
import { button, div, element, input, muted, select, slot } from "../../lib/dom.js";
import { action, confirmed, problemBox } from "../../lib/feedback.js";
import { nameFields } from "../../lib/forms.js";
import { NEW_DESTINATION } from "../../lib/tables.js";
import { actions, card, facts, when } from "../../lib/widgets.js";
import { printable } from "../../lib/text.js";
import { createEditableList } from "./editable-list.js";
import { createForm, fieldRow } from "./form.js";

const FORMATS = { slack: "Slack", webhook: "Signed webhook" };

export function createDestinations(service, signal) {
  const secrets = slot();
  const destinations = createEditableList("destination", {
    style: "destinations",
    card: (destination, edit) => destinationCard(destination, service, edit, load),
    empty: () => muted("None yet. A destination gets the answers of rules and recorders, in chat or as a webhook."),
    form: createDestinationForm,
    onSaved(saved) {
      if (saved.secret) secrets.append(secretCard(saved));
      secrets.lastChild?.querySelector("button").focus();
      return load();
    },
  });
  const section = { root: null, list: destinations.list, names: [], load };

  async function load() {
    const { items } = await getAllPages("destinations", {}, signal);
    section.names = items.map((each) => each.name);
    destinations.show(items);
  }

  const add = service.isAdmin && actions(destinations.addButton({}));
  const head = div("page-head", [element("h2", {}, "Destinations"), add]);
  const about = { class: "destinations-section", "aria-label": "Destinations" };
  section.root = element("section", about, [head, secrets, destinations.editor, destinations.list]);
  return section;
}

function destinationCard({ name, format, host, state }, service, edit, reload) {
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
    div("page-head", [element("h3", {}, name), service.isAdmin && actions(edit, test, remove)]),
    state.problem ? problemBox(state.problem, "warning") : null,
    facts({
      Sends: `${FORMATS[format] ?? format} to ${printable(host)}`,
      "Last delivered": state.delivered_at ? when(state.delivered_at) : muted("not yet"),
    }),
  );
}

function secretCard({ name, secret }) {
  const node = card(
    element("p", {}, `This secret signs the messages to ${name}. It can't be shown again.`),
    element("p", {}, element("code", {}, secret)),
    actions(button({ onclick: () => node.remove() }, "I have copied it")),
  );
  return node;
}

function defaultFormat(url) {
  const { format, formatByHost } = NEW_DESTINATION;
  const host = URL.canParse(url) && new URL(url).hostname;
  return Object.hasOwn(formatByHost, host) ? formatByHost[host] : format;
}

/** `destination` is null for a new one. The page never has a stored URL, so an empty field keeps it. */
function createDestinationForm(destination, onClose) {
  const stored = destination ? `https://${destination.host}` : "";
  let isPicked = Boolean(destination) && destination.format !== defaultFormat(stored);
  const format = select({ onchange: () => (isPicked = true) }, FORMATS, destination?.format ?? defaultFormat(""));
  const url = input({
    required: !destination && "",
    placeholder: destination ? "Unchanged" : "https://hooks.slack.com/services/…",
    oninput: () => isPicked || (format.value = defaultFormat(url.value.trim() || stored)),
  });
  nameFields({ url, format });

  function save(name) {
    const body = { url: url.value.trim() || undefined, format: format.value };
    return destination
      ? call("PATCH", `destinations/${encodeURIComponent(name)}`, { body })
      : call("POST", "destinations", { body: { name, ...body } });
  }

  const hint = destination && muted(`Its URL at ${printable(destination.host)} is a secret, and is not shown.`);
  const rows = [fieldRow({ URL: url, Format: format }), hint];
  return createForm("destination", destination, { example: "oncall", rows, save, onClose });
}
