// Building elements, with the viewer's own helpers: text becomes text nodes, never markup.

export const { element, fill, button, functionName } = FleetprofViewer.dom;

export const link = (href, ...children) => element("a", { href }, ...children);
export const muted = (...children) => element("span", { class: "fp-muted" }, ...children);
export const code = (text) => element("code", { class: "code" }, text);

/** The service's messages put commands between backticks. */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? code(part) : part));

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

/** `columns` is `[title, class]` pairs. On a phone, a folding table gives its `wide` cell a line of its own. */
export function table(label, columns, body, { folding = false } = {}) {
  const headers = columns.map(([title, style]) => element("th", { scope: "col", class: style }, title));
  const head = element("thead", {}, element("tr", {}, headers));
  return element("table", { class: folding ? "table folding" : "table", "aria-label": label }, head, body);
}

export const cell = (style, ...children) => element("td", { class: style }, ...children);

/** Redraws, and gives the focus back to the element with the same `data-key`. */
export function refill(node, ...children) {
  const key = node.contains(document.activeElement) && document.activeElement.dataset.key;
  fill(node, ...children);
  if (key) node.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** Whether a redraw would take away text that is being selected, or a click that has begun. */
export function isInUse(node) {
  const selection = getSelection();
  return node.matches(":active") || (!selection.isCollapsed && node.contains(selection.anchorNode));
}

const AIMING_SECONDS = 5;
let lastMove = -Infinity;
addEventListener("pointermove", (event) => (lastMove = event.timeStamp), { passive: true });

/** Whether the pointer may be about to click in it. One that was left lying there holds nothing up. */
export function isAimedAt(node) {
  return node.matches(":hover") && performance.now() - lastMove < AIMING_SECONDS * 1000;
}

/** A click anywhere in a row counts, except on its own controls or to select text. */
export function isPlainClick(event) {
  return !event.target.closest("a, button, input, label") && getSelection().isCollapsed;
}
