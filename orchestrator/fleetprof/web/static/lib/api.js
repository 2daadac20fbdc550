// Calls to /api/v1.

export const SESSION_KEY = "fleetprof.session";
const TRANSIENT_STATUSES = [502, 503, 504];
const RETRY_SECONDS = [0.3, 1, 3];
let clockOffset = 0;

/** A failure, with the service's own code, detail and remedy. */
export class Problem extends Error {
  /** @param {{code: string, detail: string, remedy?: string}} problem */
  constructor({ code, detail, remedy = "" }, transient = false) {
    super(detail);
    this.code = code;
    this.detail = detail;
    this.remedy = remedy;
    this.transient = transient;
  }
}

/** The time on the service's clock, which is the clock of the records' timestamps. */
export const serverNow = () => Date.now() + clockOffset;

/**
 * Parameters that are empty are left out, and arrays are repeated.
 * @param {Params} params
 */
export function query(params) {
  const given = Object.entries(params).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  const text = String(
    new URLSearchParams(given.filter(([, value]) => value || value === 0).map((pair) => pair.map(String))),
  );
  return text && `?${text}`;
}

/** @param {string} path @param {Params} params */
export const apiUrl = (path, params = {}) => `api/v1/${path}${query(params)}`;
/**
 * @template {string} Path
 * @template [Result=Reply<Path>]
 * @param {Path} path
 * @param {Params} [params]
 * @param {AbortSignal} [signal]
 * @returns {Promise<Result>}
 */
export const get = (path, params, signal) => call("GET", path, { params, signal });

/**
 * Returns the reply's JSON, or its text if it is not JSON. With the option `asFile`, it returns a File.
 * @template [Result=unknown]
 * @param {string} method
 * @param {string} path
 * @param {CallOptions} options
 * @returns {Promise<Result>}
 */
export async function call(method, path, { params, body, retry = method === "GET", ...options } = {}) {
  for (let attempt = 0; ; attempt++) {
    try {
      return await send(apiUrl(path, params), { ...options, method, body: body && JSON.stringify(body) });
    } catch (error) {
      if (!retry || !error.transient || attempt === RETRY_SECONDS.length) throw error;
      await sleep(RETRY_SECONDS[attempt], options.signal);
    }
  }
}

/** @param {string} url @param {RequestInit & Pick<CallOptions, "asFile" | "headers">} options */
async function send(url, { asFile, ...options }) {
  const headers = { "X-Session-Key": localStorage.getItem(SESSION_KEY) ?? "", ...options.headers };
  let reply, text;
  try {
    const sentAt = Date.now();
    reply = await fetch(url, { ...options, headers });
    updateClockOffset(reply, sentAt);
    if (reply.ok && asFile) return await fileOf(reply);
    text = await reply.text();
  } catch {
    options.signal?.throwIfAborted();
    throw unreachable("The service can't be reached.", true);
  }
  const type = reply.headers.get("Content-Type") ?? "";
  if (reply.ok) return text && type.includes("json") ? JSON.parse(text) : text;
  const transient = TRANSIENT_STATUSES.includes(reply.status);
  if (type.includes("problem+json")) throw new Problem(JSON.parse(text), transient);
  throw unreachable(`A proxy in front of the service answered HTTP ${reply.status}.`, transient);
}

/**
 * The file has a neutral type, so that a result can never run as a page of our origin.
 * @param {Response} reply
 */
async function fileOf(reply) {
  const [, name] = /filename="(.+)"/.exec(reply.headers.get("Content-Disposition") ?? "") ?? [];
  return new File([await reply.blob()], name ?? "result", { type: "application/octet-stream" });
}

/** @param {string} detail @param {boolean} transient */
function unreachable(detail, transient) {
  const remedy = "Check that the service is running, and check your connection.";
  return new Problem({ code: "service_unreachable", detail, remedy }, transient);
}

/**
 * The Date header has whole seconds, so a small difference is ignored.
 * @param {Response} reply
 * @param {number} sentAt
 */
function updateClockOffset(reply, sentAt) {
  // The header may be from any moment of the request, so a slow one, such as a long poll, tells nothing.
  if (Date.now() - sentAt > 1000) return;
  const offset = Date.parse(reply.headers.get("Date") ?? "") + 500 - Date.now();
  if (!Number.isNaN(offset)) clockOffset = Math.abs(offset) > 3000 ? offset : 0;
}

/**
 * Queues a capture. A retry with the same key returns the same record.
 * @param {string} collection
 * @param {object} body
 * @param {string} key
 * @returns {Promise<CaptureRecord>}
 */
export function submit(collection, body, key) {
  return call("POST", collection, { body, headers: { "Idempotency-Key": key }, retry: true });
}

/** `crypto.randomUUID` is missing on plain HTTP. */
export const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * Every page of a list.
 * @template {keyof Lists} List
 * @param {List} path
 * @param {Params} params
 * @param {AbortSignal} [signal]
 */
export async function getAllPages(path, params, signal) {
  /** @type {ListPage<Lists[List]>[]} */
  const pages = [];
  do {
    pages.push(await get(path, { limit: 10_000, ...params, cursor: pages.at(-1)?.next_cursor }, signal));
  } while (pages.at(-1)?.next_cursor);
  return { items: pages.flatMap((page) => page.items), warnings: pages[0].warnings };
}

/** @param {number} seconds @param {AbortSignal} [signal] @returns {Promise<void>} */
export function sleep(seconds, signal) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => reject(signal?.reason);
    signal?.addEventListener("abort", abort, { once: true });
    setTimeout(() => {
      signal?.removeEventListener("abort", abort);
      resolve();
    }, seconds * 1000);
  });
}
