// The form that creates or edits a rule, a recorder or a destination.

import { call, get } from "../../lib/api.js";
import { field, input, slot } from "../../lib/controls.js";
import { nameFields, reportInForm } from "../../lib/forms.js";
import { actions } from "../../lib/widgets.js";
import { button, div, element, fill } from "../../viewer/scripts/dom.js";

/** @param {string} noun @param {string} name */
export const itemPath = (noun, name) => `${noun}s/${encodeURIComponent(name)}`;

/**
 * `fields` is `{label: control}`.
 * @param {Record<string, Control>} fields
 */
export function fieldRow(fields) {
  return div(
    "fields",
    Object.entries(fields).map(([label, control]) => field(label, control)),
  );
}

/**
 * An edit applies only the changed fields, so that it doesn't undo what someone else has changed meanwhile.
 * @param {Params} before
 * @param {Params} after
 */
function changesBetween(before, after) {
  /** @param {[string, unknown]} field */
  const differs = ([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name]);
  return Object.fromEntries(Object.entries(after).filter(differs));
}

/**
 * `item` is null for a new one. `read` gives the form's values. `onClose` receives the saved item, or nothing
 * on Cancel. With `specOf`, which removes an item's read-only fields, an edit is a PUT. Otherwise it is a
 * PATCH.
 * @template {{name: string}} Item
 * @param {string} noun
 * @param {Item | null} item
 * @param {{
 *   example: string,
 *   rows: Child[],
 *   read(): Params,
 *   specOf?(item: Item): Params,
 *   onClose: OnClose<Item>,
 * }} options
 */
export function createForm(noun, item, { example, rows, read, specOf, onClose }) {
  const title = item ? `Edit the ${noun} ${item.name}` : `New ${noun}`;
  const name = input({ required: "", placeholder: example });
  const errorSlot = slot();
  const atStart = item ? read() : {};
  nameFields({ name });

  /** @returns {Promise<Item>} */
  async function save() {
    if (!item) return call("POST", `${noun}s`, { body: { name: name.value.trim(), ...read() } });
    const path = itemPath(noun, item.name);
    if (!specOf) return call("PATCH", path, { body: read() });
    return call("PUT", path, { body: { ...specOf(await get(path)), ...changesBetween(atStart, read()) } });
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    fill(errorSlot);
    try {
      await onClose(await save());
    } catch (error) {
      reportInForm(error, form, errorSlot);
    } finally {
      form.ariaBusy = null;
    }
  }

  const form = element("form", { class: "fp-card panel", "aria-label": title, onsubmit }, [
    element("h2", {}, title),
    !item && fieldRow({ Name: name }),
    ...rows,
    errorSlot,
    actions(
      element("button", { class: "primary" }, item ? "Save" : `Add the ${noun}`),
      button({ onclick: () => onClose() }, "Cancel"),
    ),
  ]);
  return form;
}
