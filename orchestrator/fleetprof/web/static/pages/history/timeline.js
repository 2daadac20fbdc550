// Profiles and batches are two lists in the API. This reads them as one, newest first.

import { get } from "../../lib/api.js";

const PAGE = 50;

/** `sources` is `{collection: params}`. Returns its first `pages` pages, as `{records, more}`. */
export async function readTimeline(sources, pages, signal) {
  const limit = Math.min(pages * PAGE, 1000);
  const lists = Object.entries(sources).map(([path, params]) => ({
    path,
    params,
    records: [],
    ended: false,
  }));

  async function fetchPage(list) {
    const page = await get(list.path, { ...list.params, limit, cursor: list.cursor }, signal);
    Object.assign(list, { records: page.items, cursor: page.next_cursor, ended: !page.next_cursor });
  }

  const records = [];
  while (records.length < pages * PAGE) {
    const drained = lists.filter((list) => !list.records.length && !list.ended);
    const [newest] = lists.filter((list) => list.records.length).sort((a, b) => time(b) - time(a));
    if (drained.length) await Promise.all(drained.map(fetchPage));
    else if (newest) records.push(newest.records.shift());
    else break;
  }
  return { records, more: lists.some((list) => list.records.length || !list.ended) };
}

const time = (list) => Date.parse(list.records[0].created_at);
