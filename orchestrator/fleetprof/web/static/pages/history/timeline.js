// Profiles and batches are two lists in the API. This reads them as one, newest first.

import { get } from "../../lib/api.js";

const PAGE = 100;
// A search for something rare stops this soon, and says that it can go on.
const MOST_CALLS = 12;

/** `sources` is `{collection: params}`. Gives a function that reads up to `wanted` more records. */
export function timeline(sources, keep, signal) {
  const lists = Object.entries(sources).map(([path, params]) => ({
    path,
    params,
    records: [],
    ended: false,
  }));

  async function readOn(list) {
    const page = await get(list.path, { ...list.params, limit: PAGE, cursor: list.cursor }, signal);
    Object.assign(list, {
      records: page.items.filter(keep),
      cursor: page.next_cursor,
      ended: !page.next_cursor,
    });
  }

  return async function read(wanted) {
    const records = [];
    for (let calls = 0; records.length < wanted && calls < MOST_CALLS;) {
      const dry = lists.filter((list) => !list.records.length && !list.ended);
      calls += dry.length;
      if (dry.length) {
        await Promise.all(dry.map(readOn));
        continue;
      }
      const [newest] = lists.filter((list) => list.records.length).sort((a, b) => time(b) - time(a));
      if (!newest) break;
      records.push(newest.records.shift());
    }
    return { records, more: lists.some((list) => list.records.length || !list.ended) };
  };
}

const time = (list) => Date.parse(list.records[0].created_at);
