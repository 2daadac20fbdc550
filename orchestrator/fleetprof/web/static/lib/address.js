// URLs. The address bar holds all of a view's state. URLs are relative to the document's base.

import { saveUrl } from "../viewer/scripts/state.js";
import { query } from "./api.js";

// The base is relative too. Make it absolute, so that it doesn't change when the URL does.
const root = new URL(document.baseURI);
document.querySelector("base")?.setAttribute("href", root.href);

export const currentPath = () => location.pathname.slice(root.pathname.length);
export const currentParams = () => Object.fromEntries(new URLSearchParams(location.search));
/** @param {string} path @param {Params} params */
export const pageUrl = (path, params = {}) => `./${path}${query(params)}`;

/**
 * The path of a URL under our root, or null.
 * @param {URL} url
 */
export function pathOf(url) {
  return url.href.startsWith(root.href) ? url.pathname.slice(root.pathname.length) : null;
}

/** Keeps the scroll position with the browser's history entry, for Back. */
export const saveScroll = () => history.replaceState({ scrollY }, "");

/** @param {string} href */
export function go(href, { replace = false } = {}) {
  saveScroll();
  history[replace ? "replaceState" : "pushState"](null, "", new URL(href, root));
  dispatchEvent(new Event("popstate"));
}

export const reload = () => go(location.href, { replace: true });

/**
 * Updates the URL's query without reloading the page. With `isStep`, Back undoes it.
 * @param {Params} params
 */
export function saveInUrl(params, isStep = false) {
  saveUrl(new URL(pageUrl(currentPath(), params), root), isStep);
}

const HISTORY_KEY = "fleetprof.history";
/** @param {Params} filters */
export const rememberHistory = (filters) => sessionStorage.setItem(HISTORY_KEY, pageUrl("history", filters));
/** The history page, with the filters that it last had in this tab. */
export const lastHistoryUrl = () => sessionStorage.getItem(HISTORY_KEY) ?? pageUrl("history");

/** @param {CaptureRecord} record @returns {record is api.BatchRecord} */
export const isBatch = (record) => !record.profiling_id;
/** @param {RecordId} record */
export const idOf = (record) => record.profiling_id ?? record.batch_id;
/**
 * A record has the same path under /api/v1 and in the pages.
 * @param {RecordId} record
 */
export const recordPath = (record) => `${record.profiling_id ? "profiles" : "batches"}/${idOf(record)}`;
