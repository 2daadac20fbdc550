// Building elements. Names reach the page only as text nodes and attribute values, never as markup.

/** Attributes named `on…` are listeners. Attributes and children that are null or false are left out. */
function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (isPresent(value)) node.setAttribute(name, value);
  }
  fill(node, ...children);
  return node;
}

function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(2)) if (isPresent(child)) node.append(child);
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}

const div = (className, ...children) => element("div", { class: className }, ...children);
const button = (attributes, ...children) => element("button", { type: "button", ...attributes }, ...children);

/** A function's name, with a marker that shows whether it is application or library code. */
function functionName(fn) {
  const origin = fn.application ? "fp-application" : "fp-library";
  return element("span", { class: `fp-name ${origin}` }, fn.name);
}

viewer.dom = { div, element, fill, button, functionName };
