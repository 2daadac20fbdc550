// Times, sizes and names in words, and words back into values.

import { Problem, serverNow } from "./api.js";

const { format } = FleetprofViewer;
const UNITS = { d: 86400, h: 3600, min: 60, m: 60, s: 1, ms: 0.001 };
const IRREGULAR = { process: "processes", batch: "batches" };

export const KINDS = { cpu: "CPU", wall: "Wall", gil: "GIL", stacks: "Stacks", memory: "Memory" };
export const kindName = (kind) => KINDS[kind] ?? kind;
export const bytes = (size) => (size === null ? "" : format.value(size, "bytes"));
export const count = (number) => number.toLocaleString("en");
/** Sorted, since an agent's labels come in no fixed order. */
export const pairs = (mapping) =>
  Object.entries(mapping)
    .map(([key, value]) => `${key}=${value}`)
    .sort();
export const secondsSince = (time) => (serverNow() - Date.parse(time)) / 1000;
export const utc = (time) => `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;

export function plural(number, noun) {
  return `${count(number)} ${number === 1 ? noun : (IRREGULAR[noun] ?? `${noun}s`)}`;
}

/** To a glance's precision. */
export function span(seconds) {
  const unit = ["d", "h", "min"].find((each) => seconds >= 2 * UNITS[each]) ?? "s";
  return `${Math.round(Math.max(seconds, 0) / UNITS[unit])} ${unit}`;
}

/** A length that someone chose, exactly. */
export function duration(seconds) {
  const unit = ["d", "h", "min"].find((each) => seconds && seconds % UNITS[each] === 0) ?? "s";
  return `${seconds / UNITS[unit]} ${unit}`;
}

export function delay(seconds) {
  if (seconds === null) return "–";
  if (Math.abs(seconds) >= 1) return `${seconds.toFixed(1)} s`;
  return `${(seconds * 1000).toFixed(Math.abs(seconds) < 0.01 ? 1 : 0)} ms`;
}

export function relative(time) {
  const seconds = secondsSince(time);
  return seconds < -2 ? `in ${span(-seconds)}` : seconds < 2 ? "just now" : `${span(seconds)} ago`;
}

/** Control characters, and those that reorder text, could make one name pass for another. */
export function printable(text) {
  const escape = (character) => `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, escape);
}

/** Without the interpreter's folder, which would push the telling part out of sight. */
export const shortCommand = (command) => printable(command.replace(/^[^\s:]*\/(?=[^\s/]+(\s|$))/, ""));

export function selectorText({ match, labels, nodes }) {
  const parts = [match && `“${match}”`, ...pairs(labels ?? {}), nodes?.length && `on ${nodes.join(", ")}`];
  return printable(parts.filter(Boolean).join(" "));
}

/** `10`, `10s`, `500ms` or `2m`. */
export function parseDuration(text, name) {
  const [, number, unit] = /^(\d+\.?\d*|\.\d+) *(ms|s|min|m|h|d)?$/.exec(text.trim().toLowerCase()) ?? [];
  if (!number) throw mistake(`${name}: “${text}” is not a duration.`, "Write it like 10s, 500ms or 2m.");
  return number * UNITS[unit ?? "s"];
}

/** Pairs are parted by a comma or a space that comes before the next key, so a value may hold either. */
export function parsePairs(text, name) {
  const found = new Map();
  for (const pair of text.trim() ? text.trim().split(/[\s,]+(?=[^\s,=]+=)/) : []) {
    const [, key, value] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
    if (!key) throw mistake(`${name}: “${pair}” is not KEY=VALUE.`, "Write it like env=prod, team=web.");
    if ((found.get(key) ?? value) !== value)
      throw mistake(`${name}: ${key} has two values.`, "Give it once.");
    found.set(key, value);
  }
  return Object.fromEntries(found);
}

const mistake = (detail, remedy) => new Problem({ code: "invalid_request", detail, remedy });
