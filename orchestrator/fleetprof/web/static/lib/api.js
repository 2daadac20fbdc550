// Calls to /api/v1.

export const SESSION_KEY = "fleetprof.session";
const PASSING_STATUSES = [502, 503, 504];
const RETRY_SECONDS = [0.3, 1, 3];
let clockOffset = 0;

/** A failure, with the service's own code, detail and remedy. */
export class Problem extends Error {
  constructor({ code, detail, remedy = "" }, passing = false) {
    super(detail);
    Object.assign(this, { code, detail, remedy, passing });
  }
}

/** The service's clock, which records' times are on. */
export const serverNow = () => Date.now() + clockOffset;

/** Parameters that are empty are left out, and arrays are repeated. */
export function query(params) {
  const given = Object.entries(params).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  const text = String(new URLSearchParams(given.filter(([, value]) => value || value === 0)));
  return text && `?${text}`;
}

export const apiUrl = (path, params = {}) => `api/v1/${path}${query(params)}`;
export const get = (path, params, signal) => call("GET", path, { params, signal });

/** Gives the reply's JSON, or its text if it is not JSON. */
export async function call(
  method,
  path,
  { params, body, headers, signal, repeatable = method === "GET" } = {},
) {
  for (const pause of [...(repeatable ? RETRY_SECONDS : []), null]) {
    try {
      return await send(apiUrl(path, params), {
        method,
        headers,
        signal,
        body: body && JSON.stringify(body),
      });
    } catch (error) {
      if (!error.passing || pause === null) throw error;
      await sleep(pause, signal);
    }
  }
}

async function send(url, options) {
  const headers = { "X-Session-Key": localStorage.getItem(SESSION_KEY) ?? "", ...options.headers };
  let reply, text;
  try {
    reply = await fetch(url, { ...options, headers });
    noteClock(reply);
    text = await reply.text();
  } catch {
    options.signal?.throwIfAborted();
    throw unreachable("The service can't be reached.", true);
  }
  const type = reply.headers.get("Content-Type") ?? "";
  if (reply.ok) return text && type.includes("json") ? JSON.parse(text) : text;
  const passing = PASSING_STATUSES.includes(reply.status);
  if (type.includes("problem+json")) throw new Problem(JSON.parse(text), passing);
  throw unreachable(`Something in front of the service answered HTTP ${reply.status}.`, passing);
}

function unreachable(detail, passing) {
  const remedy = "Check that it runs, and your connection.";
  return new Problem({ code: "service_unreachable", detail, remedy }, passing);
}

/** The header has whole seconds, so a small difference says nothing. */
function noteClock(reply) {
  const offset = Date.parse(reply.headers.get("Date")) + 500 - Date.now();
  if (!Number.isNaN(offset)) clockOffset = Math.abs(offset) > 3000 ? offset : 0;
}

/** Queues a capture. The key makes a retry give the same record. */
export function submit(collection, body, key) {
  return call("POST", collection, { body, headers: { "Idempotency-Key": key }, repeatable: true });
}

/** `crypto.randomUUID` is missing on plain HTTP. */
export const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Every page of a list, as `{items, warnings}`. */
export async function everything(path, params, signal) {
  const pages = [];
  do {
    pages.push(await get(path, { limit: 10_000, ...params, cursor: pages.at(-1)?.next_cursor }, signal));
  } while (pages.at(-1).next_cursor);
  return { items: pages.flatMap((page) => page.items), warnings: pages[0].warnings };
}

export function sleep(seconds, signal) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => reject(signal.reason);
    signal?.addEventListener("abort", abort, { once: true });
    setTimeout(() => {
      signal?.removeEventListener("abort", abort);
      resolve();
    }, seconds * 1000);
  });
}
