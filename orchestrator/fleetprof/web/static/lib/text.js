// Formatting of times, sizes and names, and parsing of what the user types.

import { Problem, serverNow } from "./api.js";
import { KINDS, SECONDS_PER_UNIT } from "./tables.js";

const { format } = FleetprofViewer;

export const KIND_LABELS = Object.fromEntries(
  Object.entries(KINDS).map(([kind, { label }]) => [kind, label]),
);
/** A record from a later version may have a kind that is not in the table. */
export const kindName = (kind) => KIND_LABELS[kind] ?? kind;
export const isDump = (kind) => Boolean(KINDS[kind]?.isDump);
export const isCensus = (kind) => Boolean(KINDS[kind]?.isCensus);
/** A dump and a census take as long as they take, so they have no duration. */
export const isUntimed = (kind) => isDump(kind) || isCensus(kind);
export const bytes = (size) => (size === null ? "" : format.value(size, "bytes"));
export const count = (number) => number.toLocaleString("en");
/** Sorted, since an agent's labels come in no fixed order. */
export const pairs = (mapping) =>
  Object.entries(mapping)
    .map(([key, value]) => `${key}=${value}`)
    .sort();
export const secondsSince = (time) => (serverNow() - Date.parse(time)) / 1000;
export const { plural, utc } = format;

/** Rounded to a whole number of one unit. */
export function roughTime(seconds) {
  const unit = ["d", "h", "min"].find((each) => seconds >= 2 * SECONDS_PER_UNIT[each]) ?? "s";
  return `${Math.round(Math.max(seconds, 0) / SECONDS_PER_UNIT[unit])} ${unit}`;
}

/** Exact, for a duration that a user chose. */
export function duration(seconds) {
  const unit = ["d", "h", "min"].find((each) => seconds && seconds % SECONDS_PER_UNIT[each] === 0) ?? "s";
  return `${seconds / SECONDS_PER_UNIT[unit]} ${unit}`;
}

/** Exact, for a size that a user chose. */
export function size(bytes) {
  const units = { GiB: 2 ** 30, GB: 1e9, MiB: 2 ** 20, MB: 1e6, B: 1 };
  const unit = Object.keys(units).find((each) => bytes % units[each] === 0);
  return `${bytes / units[unit]} ${unit}`;
}

export function delay(seconds) {
  if (seconds === null) return "–";
  if (Math.abs(seconds) >= 1) return `${seconds.toFixed(1)} s`;
  return `${(seconds * 1000).toFixed(Math.abs(seconds) < 0.01 ? 1 : 0)} ms`;
}

export function relative(time) {
  const seconds = secondsSince(time);
  return seconds < -2 ? `in ${roughTime(-seconds)}` : seconds < 2 ? "just now" : `${roughTime(seconds)} ago`;
}

/** Control characters, and those that reorder text, could make one name look like another. */
export function printable(text) {
  const escape = (character) => `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, escape);
}

/** Without the interpreter's folder, which would push the useful part off screen. */
export const shortCommand = (command) => printable(command.replace(/^[^\s:]*\/(?=[^\s/]+(\s|$))/, ""));

export function selectorText({ match, labels, nodes }) {
  if (!match && !pairs(labels ?? {}).length && nodes?.includes("*")) return "every process";
  const parts = [match && `“${match}”`, ...pairs(labels ?? {}), nodes?.length && `on ${nodes.join(", ")}`];
  return printable(parts.filter(Boolean).join(" "));
}

/** `90`, `500ms`, `30 seconds`, `1h30m` or `1m30`: the grammar of `fleetprof.common.amounts.Seconds`. */
export function parseDuration(text, name) {
  const term = /(\d+(?:\.\d*)?|\.\d+)\s*([a-z]*)\s*/g;
  const typed = text.trim().toLowerCase();
  const terms = [...typed.matchAll(term)];
  // Only the last term may omit its unit. A missing or unknown unit elsewhere makes the sum NaN.
  const unitOf = ([, , unit], index) => SECONDS_PER_UNIT[unit || (index === terms.length - 1 && "s")];
  const seconds = terms.reduce((sum, each, index) => sum + each[1] * unitOf(each, index), 0);
  if (!terms.length || Number.isNaN(seconds) || typed.replace(term, ""))
    throw invalidInput(`${name}: “${text}” is not a duration.`, "Write it like 10s, 500ms or 1h30m.");
  return Number(seconds.toFixed(9));
}

/** A comma or space separates pairs only before the next key, so a value may contain either. */
export function parsePairs(text, name) {
  const found = new Map();
  for (const pair of text.trim() ? text.trim().split(/[\s,]+(?=[^\s,=]+=)/) : []) {
    const [, key, value] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
    if (!key) throw invalidInput(`${name}: “${pair}” is not KEY=VALUE.`, "Write it like env=prod, team=web.");
    if ((found.get(key) ?? value) !== value)
      throw invalidInput(`${name}: ${key} has two values.`, "Give it once.");
    found.set(key, value);
  }
  return Object.fromEntries(found);
}

const invalidInput = (detail, remedy) => new Problem({ code: "invalid_request", detail, remedy });
