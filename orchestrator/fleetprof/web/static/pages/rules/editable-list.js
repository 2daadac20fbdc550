// Lists and deletes rules, recorders or destinations. Each has a card, or its form during an edit.

import { call, getAllPages } from "../../lib/api.js";
import { focusedKey, focusKey, slot } from "../../lib/controls.js";
import { action, confirmed } from "../../lib/feedback.js";
import { div, fill } from "../../viewer/scripts/dom.js";
import { itemPath } from "./form.js";

/**
 * @template {keyof Editable} Noun
 * @param {Noun} noun
 * @param {object} options
 * @param {string} options.style
 * @param {(item: Editable[Noun], buttons: CardButtons) => HTMLElement} options.card
 * @param {() => HTMLElement} options.empty
 * @param {FormOf<Editable[Noun]>} options.form
 * @param {string} options.onDelete Tells the user what deleting an item does.
 * @param {(saved: Editable[Noun]) => void} [options.onSaved]
 * @param {AbortSignal} options.signal
 */
export function createEditableList(noun, { style, card, empty, form, onDelete, onSaved, signal }) {
  const [list, editor] = [div(style), slot()];
  /** @type {Map<string, HTMLElement>} */
  const forms = new Map();
  /** @type {Editable[Noun][]} */
  let items = [];

  function draw() {
    const key = list.contains(document.activeElement) && focusedKey();
    /** @type {Element[]} */
    const nodes = items.length ? items.map((item) => forms.get(item.name) ?? cardOf(item)) : [empty()];
    // A form must stay in the document, or it would lose the focus while the user types.
    for (const node of [...list.children]) if (!nodes.includes(node)) node.remove();
    for (const [index, node] of nodes.entries()) {
      if (!node.parentNode) list.insertBefore(node, list.children[index] ?? null);
    }
    if (key) focusKey(list, key, { preventScroll: true });
  }

  /** @param {Editable[Noun]} item */
  function cardOf(item) {
    const key = `edit-${item.name}`;
    /** @param {Editable[Noun]} [saved] */
    async function close(saved) {
      forms.delete(item.name);
      if (saved) items = items.map((each) => (each.name === saved.name ? saved : each));
      draw();
      focusKey(list, key);
      if (saved) await afterSaving(saved);
    }
    const edit = action({ "data-key": key }, "Edit", async () => {
      forms.set(item.name, await form(item, close));
      draw();
      forms.get(item.name)?.querySelector("input")?.focus();
    });
    const remove = action({ "data-key": `delete-${item.name}` }, "Delete", async () => {
      if (!(await confirmed(`Delete the ${noun} ${item.name}?`, onDelete, "Delete"))) return;
      await call("DELETE", itemPath(noun, item.name));
      await load();
    });
    return card(item, { edit, remove });
  }

  /** @param {Attributes} attributes */
  function addButton(attributes) {
    /** @param {Editable[Noun]} [saved] */
    async function close(saved) {
      fill(editor);
      add.focus();
      if (saved) await afterSaving(saved);
    }
    const add = action(attributes, `New ${noun}`, async () => {
      if (!editor.firstChild) fill(editor, await form(null, close));
      editor.querySelector("input")?.focus();
    });
    return add;
  }

  /** @param {Editable[Noun]} saved */
  function afterSaving(saved) {
    onSaved?.(saved);
    return load();
  }

  async function load() {
    items = /** @type {Editable[Noun][]} */ ((await getAllPages(`${noun}s`, {}, signal)).items);
    for (const name of forms.keys()) if (!items.some((item) => item.name === name)) forms.delete(name);
    draw();
  }

  return { list, editor, addButton, load, names: () => items.map((item) => item.name) };
}
