// The address bar holds all of a view's state. Addresses are relative to the document's base.

import { query } from "./api.js";

// The base is relative too, and must not move with the address.
const root = new URL(document.baseURI);
document.querySelector("base").href = root;

export const currentPath = () => location.pathname.slice(root.pathname.length);
export const currentParams = () => Object.fromEntries(new URLSearchParams(location.search));
export const pageUrl = (path, params = {}) => `./${path}${query(params)}`;

/** The path of an address under our root, or null. */
export function pathOf(url) {
  return url.href.startsWith(root.href) ? url.pathname.slice(root.pathname.length) : null;
}

export function go(href, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", new URL(href, root));
  dispatchEvent(new Event("popstate"));
}

export const reload = () => go(location.href, { replace: true });

/** Records a choice that the page has already acted on. */
export function remember(params) {
  try {
    history.replaceState(null, "", new URL(pageUrl(currentPath(), params), root));
  } catch (error) {
    // Safari limits how often a page may do this.
    if (error.name !== "SecurityError") throw error;
  }
}

export const isBatch = (record) => "counts" in record;
export const idOf = (record) => record.profiling_id ?? record.batch_id;
/** The same under /api/v1 and among the pages. */
export const recordPath = (record) => `${isBatch(record) ? "batches" : "profiles"}/${idOf(record)}`;
