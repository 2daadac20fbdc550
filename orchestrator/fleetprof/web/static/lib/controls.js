// Links, form controls, and the labels of options.

import { div, element, fill } from "../viewer/scripts/dom.js";
import { OPTIONS } from "./tables.js";

/** @param {string} href @param {...Child} children */
export const link = (href, ...children) => element("a", { href }, ...children);
/** @param {string} href @param {Child} label */
export const linkButton = (href, label) => element("a", { class: "button", href }, label);
/** @param {...Child} children */
export const muted = (...children) => element("span", { class: "fp-muted" }, ...children);
/**
 * A placeholder for content that comes and goes. It takes no space while it is empty.
 * @param {...Child} children
 */
export const slot = (...children) => div("slot", ...children);
/** @param {string} text */
export const code = (text) => element("code", { class: "code" }, text);

/** @type {Strings} The pages' labels for what the API and the command line call options. */
export const LABELS = {
  ...Object.fromEntries(Object.entries(OPTIONS).map(([name, { label }]) => [name, label])),
  fold_idle: "Hide threads that wait for work",
  app: "Your package, if installed",
  max_per_hour: "Most firings an hour",
  notify: "Notify",
  map: "Map",
};

/**
 * The label of an option, given as `fold_idle` or `--fold-idle`.
 * @param {string} option
 */
export function labelOf(option) {
  const name = option.replace(/^--/, "").replaceAll("-", "_");
  return Object.hasOwn(LABELS, name) ? LABELS[name] : null;
}

/**
 * The service's messages put commands and options between backticks. An option is shown by its label.
 * @param {string} text
 */
export function prose(text) {
  /** @param {string} part */
  const quoted = (part) => (labelOf(part) ? `“${labelOf(part)}”` : code(part));
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? quoted(part) : part));
}

/**
 * `choices` is `{value: label}`.
 * @param {Attributes} attributes
 * @param {Strings} choices
 * @param {string} [chosen]
 */
export function select(attributes, choices, chosen) {
  const options = Object.entries(choices).map(([value, label]) => element("option", { value }, label));
  const node = element("select", attributes, options);
  if (chosen !== undefined && Object.hasOwn(choices, chosen)) node.value = chosen;
  return node;
}

/** @param {Attributes} attributes */
export function input(attributes) {
  return element("input", { class: "input", autocomplete: "off", spellcheck: "false", ...attributes });
}

/** @param {Attributes} attributes */
export function checkbox(attributes, checked = false) {
  return Object.assign(element("input", { type: "checkbox", ...attributes }), { checked });
}

/** @param {Child} label @param {Child} control */
export const field = (label, control) => element("label", { class: "field" }, muted(label), control);
/** @param {Child} box @param {Child} label */
export const option = (box, label) => element("label", { class: "option" }, box, label);

/**
 * Redraws, and restores the focus to the element with the same `data-key`.
 * @param {HTMLElement} node
 * @param {...Child} children
 */
export function refill(node, ...children) {
  const key = node.contains(document.activeElement) && focusedKey();
  fill(node, ...children);
  if (key) focusKey(node, key, { preventScroll: true });
}

export const focusedKey = () => document.activeElement?.getAttribute("data-key");

/** @param {HTMLElement} within @param {string} key @param {FocusOptions} [options] */
export function focusKey(within, key, options) {
  /** @type {HTMLElement} */ (within.querySelector(`[data-key="${CSS.escape(key)}"]`))?.focus(options);
}
