// A form's failures. The service names a field as the API does; the page marks it, and uses its label.

import { fill } from "../viewer/scripts/dom.js";
import { problemBox, report } from "./feedback.js";

/** @param {Control} control */
const labelOf = (control) => control.ariaLabel ?? control.labels?.[0]?.firstChild?.textContent;

/**
 * Each control's `data-field` lists the API's names for it.
 * @param {Problem} error
 * @param {HTMLElement} form
 * @param {HTMLElement} errorSlot
 */
export function reportInForm(error, form, errorSlot) {
  report(error, () => {
    const controls = /** @type {Control[]} */ ([...form.querySelectorAll("[data-field]")]);
    // The page's own checks begin with the label.
    const wrong = new Set(controls.filter((control) => error.detail.startsWith(`${labelOf(control)}: `)));

    /** @param {string} quoted @param {string} path */
    function relabel(quoted, path) {
      /** @param {string} name */
      const named = (name) => controls.filter(({ dataset }) => dataset.field?.split(" ").includes(name));
      // The most exact first: `selector.labels`, then `labels`, then `selector`.
      const parts = path.split(".");
      const names = [`${parts[0]}.${parts.at(-1)}`, ...parts.toReversed()];
      const found = names.map(named).find((each) => each.length) ?? [];
      for (const control of found) wrong.add(control);
      return found.length === 1 ? `“${labelOf(found[0])}”` : found.length ? "Processes" : quoted;
    }

    const detail = error.detail
      .replace('"nodes": ["*"]', "put * in `nodes`")
      .replace(/`([\w.]+)`/g, relabel)
      // A path to a whole part of the request, such as `condition.cpu`, adds nothing to the message after it.
      .replace(/`(?:capture|condition)[\w.]*`: /g, "")
      .replace(/^Rule \S+: |\b(?:String|Value) (?=should)/g, "");
    for (const control of controls) control.ariaInvalid = wrong.has(control) ? "true" : null;
    for (const control of wrong) {
      control.addEventListener("input", () => (control.ariaInvalid = null), { once: true });
    }
    fill(errorSlot, problemBox({ code: error.code, detail, remedy: error.remedy }));
    [...wrong][0]?.focus();
  });
}

/**
 * `controls` is `{API names: control}`.
 * @param {Record<string, Control>} controls
 */
export function nameFields(controls) {
  for (const [names, control] of Object.entries(controls)) control.dataset.field = names;
}
