// Building elements, with the viewer's own helpers: text becomes text nodes, never markup.

import { OPTIONS } from "./tables.js";

export const { div, element, fill, button } = FleetprofViewer.dom;

export const link = (href, ...children) => element("a", { href }, ...children);
export const linkButton = (href, label) => element("a", { class: "button", href }, label);
export const muted = (...children) => element("span", { class: "fp-muted" }, ...children);
/** A placeholder for content that comes and goes. It takes no space while it is empty. */
export const slot = (...children) => div("slot", ...children);
export const code = (text) => element("code", { class: "code" }, text);

/** The pages' labels for what the API and the command line call options. */
export const LABELS = {
  ...Object.fromEntries(Object.entries(OPTIONS).map(([name, { label }]) => [name, label])),
  fold_idle: "Hide threads that wait for work",
  app: "Your package, if installed",
  max_per_hour: "Most firings an hour",
  notify: "Notify",
  map: "Map",
};

/** The label of an option, given as `fold_idle` or `--fold-idle`. */
export function labelOf(option) {
  const name = option.replace(/^--/, "").replaceAll("-", "_");
  return Object.hasOwn(LABELS, name) ? LABELS[name] : null;
}

/** The service's messages put commands and options between backticks. An option is shown by its label. */
export function prose(text) {
  const quoted = (part) => (labelOf(part) ? `“${labelOf(part)}”` : code(part));
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? quoted(part) : part));
}

/** `choices` is `{value: label}`. */
export function select(attributes, choices, chosen) {
  const options = Object.entries(choices).map(([value, label]) => element("option", { value }, label));
  const node = element("select", attributes, options);
  if (Object.hasOwn(choices, chosen)) node.value = chosen;
  return node;
}

export function input(attributes) {
  return element("input", { class: "input", autocomplete: "off", spellcheck: "false", ...attributes });
}

export function checkbox(attributes, checked = false) {
  return Object.assign(element("input", { type: "checkbox", ...attributes }), { checked });
}

export const field = (label, control) => element("label", { class: "field" }, muted(label), control);
export const option = (box, label) => element("label", { class: "option" }, box, label);

/** Redraws, and restores the focus to the element with the same `data-key`. */
export function refill(node, ...children) {
  const key = node.contains(document.activeElement) && document.activeElement.dataset.key;
  fill(node, ...children);
  if (key) node.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}
