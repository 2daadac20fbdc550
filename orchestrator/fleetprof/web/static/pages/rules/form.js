// What the forms of rules, recorders and destinations share.

import { button, div, element, field, fill, input, slot } from "../../lib/dom.js";
import { nameFields, reportInForm } from "../../lib/forms.js";
import { actions } from "../../lib/widgets.js";

/** `fields` is `{label: control}`. */
export function fieldRow(fields) {
  return div(
    "fields",
    Object.entries(fields).map(([label, control]) => field(label, control)),
  );
}

/** An edit sends only these, so that it doesn't undo what someone else has changed meanwhile. */
export function changesBetween(before, after) {
  const differs = ([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name]);
  return Object.fromEntries(Object.entries(after).filter(differs));
}

/** `item` is null for a new one. `onClose` receives what `save(name)` resolves to, or nothing on Cancel. */
export function createForm(noun, item, { example, rows, save, onClose }) {
  const title = item ? `Edit the ${noun} ${item.name}` : `New ${noun}`;
  const name = input({ required: "", placeholder: example });
  const errorSlot = slot();
  nameFields({ name });

  async function onsubmit(event) {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    fill(errorSlot);
    try {
      await onClose(await save(item?.name ?? name.value.trim()));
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
