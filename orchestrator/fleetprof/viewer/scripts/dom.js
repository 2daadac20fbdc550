// Building elements. Names reach the page only as text nodes and attribute values, never as markup.

/**
 * Attributes named `on…` are listeners. Attributes and children that are null or false are left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    else if (isPresent(value)) node.setAttribute(name, String(value));
  }
  fill(node, ...children);
  return node;
}

/** @param {Element} node @param {...Child} children */
export function fill(node, ...children) {
  node.replaceChildren();
  append(node, children);
}

/** @param {Element} node @param {Child} child */
function append(node, child) {
  if (child instanceof Node) node.append(child);
  else if (Array.isArray(child)) for (const each of child) append(node, each);
  else if (isPresent(child)) node.append(String(child));
}

/** @param {unknown} value */
function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}

/** @param {string} className @param {...Child} children */
export const div = (className, ...children) => element("div", { class: className }, ...children);
/** @param {Attributes} attributes @param {...Child} children */
export const button = (attributes, ...children) =>
  element("button", { type: "button", ...attributes }, ...children);

/**
 * A function's name, with a marker that shows whether it is application or library code.
 * @param {{name: string, application?: boolean}} fn
 */
export function functionName(fn) {
  const origin = fn.application ? "fp-application" : "fp-library";
  return element("span", { class: `fp-name ${origin}` }, fn.name);
}
