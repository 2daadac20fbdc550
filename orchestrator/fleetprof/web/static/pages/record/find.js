// Fetching a record.

import { get } from "../../lib/api.js";

/** An id alone doesn't say whether it is a profile's or a batch's. */
export async function findRecord(path, signal) {
  try {
    return await get(path, {}, signal);
  } catch (error) {
    if (error.code !== "not_found") throw error;
    const other = path.replace(/^\w+/, (collection) => (collection === "profiles" ? "batches" : "profiles"));
    return get(other, {}, signal).catch(() => Promise.reject(error));
  }
}
