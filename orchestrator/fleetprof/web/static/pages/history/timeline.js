// Profiles and batches are two lists in the API. This reads them as one, newest first.

import { get } from "../../lib/api.js";

const PAGE = 50;

/**
 * @typedef {{
 *   path: string,
 *   params: Params,
 *   records: CaptureRecord[],
 *   ended: boolean,
 *   cursor?: string,
 * }} Source
 */

/**
 * `sources` is `{collection: params}`. Returns its first `pages` pages, as `{records, more}`.
 * @param {Record<string, Params>} sources
 * @param {number} pages
 * @param {AbortSignal} signal
 */
export async function readTimeline(sources, pages, signal) {
  const limit = Math.min(pages * PAGE, 1000);
  /** @type {Source[]} */
  const lists = Object.entries(sources).map(([path, params]) => ({
    path,
    params,
    records: /** @type {CaptureRecord[]} */ ([]),
    ended: false,
  }));

  /** @param {Source} list */
  async function fetchPage(list) {
    /** @type {ListPage<CaptureRecord>} */
    const page = await get(list.path, { ...list.params, limit, cursor: list.cursor }, signal);
    Object.assign(list, { records: page.items, cursor: page.next_cursor, ended: !page.next_cursor });
  }

  const records = [];
  while (records.length < pages * PAGE) {
    const drained = lists.filter((list) => !list.records.length && !list.ended);
    const [newest] = lists.filter((list) => list.records.length).sort((a, b) => time(b) - time(a));
    if (drained.length) await Promise.all(drained.map(fetchPage));
    else if (newest) records.push(...newest.records.splice(0, 1));
    else break;
  }
  return { records, more: lists.some((list) => list.records.length || !list.ended) };
}

/** @param {Source} list */
const time = (list) => Date.parse(list.records[0].created_at);
