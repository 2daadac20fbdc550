// The cards of rules, recorders or destinations. A card that is being edited gives its place to its form.

import { div, fill, slot } from "../../lib/dom.js";
import { action } from "../../lib/feedback.js";

/** `card(item, editButton)` draws one. `form(item, onClose)` gets null for a new one. */
export function createEditableList(noun, { style, card, empty, form, onSaved }) {
  const [list, editor] = [div(style), slot()];
  const forms = new Map();
  let items = [];

  function draw() {
    const key = list.contains(document.activeElement) && document.activeElement.dataset.key;
    const nodes = items.length ? items.map((item) => forms.get(item.name) ?? cardOf(item)) : [empty()];
    // A form must stay in the document, or it would lose the focus while the user types.
    for (const node of [...list.children]) if (!nodes.includes(node)) node.remove();
    nodes.forEach((node, index) => node.parentNode || list.insertBefore(node, list.children[index] ?? null));
    if (key) focus(key, { preventScroll: true });
  }

  const focus = (key, options) => list.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus(options);

  function cardOf(item) {
    const key = `edit-${item.name}`;
    async function close(saved) {
      forms.delete(item.name);
      if (saved) items = items.map((each) => (each.name === saved.name ? saved : each));
      draw();
      focus(key);
      if (saved) await onSaved(saved);
    }
    const edit = action({ "data-key": key }, "Edit", async () => {
      forms.set(item.name, await form(item, close));
      draw();
      forms.get(item.name).querySelector("input").focus();
    });
    return card(item, edit);
  }

  function addButton(attributes) {
    async function close(saved) {
      fill(editor);
      add.focus();
      if (saved) await onSaved(saved);
    }
    const add = action(attributes, `New ${noun}`, async () => {
      if (!editor.firstChild) fill(editor, await form(null, close));
      editor.querySelector("input").focus();
    });
    return add;
  }

  function show(now) {
    items = now;
    for (const name of forms.keys()) if (!items.some((item) => item.name === name)) forms.delete(name);
    draw();
  }

  return { list, editor, addButton, show };
}
