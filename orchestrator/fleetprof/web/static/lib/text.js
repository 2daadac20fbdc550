// The text for kinds, labels, commands, selectors, refusals and ages.

import { roughTime } from "../viewer/scripts/format.js";
import { Problem, serverNow } from "./api.js";
import { KINDS } from "./tables.js";

export const KIND_LABELS = Object.fromEntries(
  Object.entries(KINDS).map(([kind, { label }]) => [kind, label]),
);
/**
 * A record from a later version may have a kind that is not in the table.
 * @param {string} kind
 */
export const kindName = (kind) => KIND_LABELS[kind] ?? kind;
/** @param {string} kind */
export const isDump = (kind) => Boolean(KINDS[kind]?.isDump);
/** @param {string} kind */
export const isCensus = (kind) => Boolean(KINDS[kind]?.isCensus);
/**
 * A dump and a census take as long as they take, so they have no duration.
 * @param {string} kind
 */
export const isUntimed = (kind) => isDump(kind) || isCensus(kind);
/**
 * The service's reason why the node will refuse a capture that needs this kind and these options, if it will.
 * @param {api.Node | undefined} node
 * @param {string[]} needs
 */
export const refusalOf = (node, needs) => needs.map((name) => node?.refusals[name]).find(Boolean);
/**
 * Sorted, since an agent's labels come in no fixed order.
 * @param {Params} mapping
 */
export const pairs = (mapping) =>
  Object.entries(mapping)
    .map(([key, value]) => `${key}=${value}`)
    .sort();
/** @param {string} time */
export const secondsSince = (time) => (serverNow() - Date.parse(time)) / 1000;

/** @param {string} time */
export function relative(time) {
  const seconds = secondsSince(time);
  return seconds < -2 ? `in ${roughTime(-seconds)}` : seconds < 2 ? "just now" : `${roughTime(seconds)} ago`;
}

/**
 * Control characters, and those that reorder text, could make one name look like another.
 * @param {string} text
 */
export function printable(text) {
  /** @param {string} character */
  const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, escaped);
}

/**
 * Without the interpreter's folder, which would push the useful part off screen.
 * @param {string} command
 */
export const shortCommand = (command) => printable(command.replace(/^[^\s:]*\/(?=[^\s/]+(\s|$))/, ""));

/** @param {Partial<api.Selector>} selector */
export function selectorText({ match, labels, nodes }) {
  if (!match && !pairs(labels ?? {}).length && nodes?.includes("*")) return "every process";
  const parts = [match && `“${match}”`, ...pairs(labels ?? {}), nodes?.length && `on ${nodes.join(", ")}`];
  return printable(parts.filter(Boolean).join(" "));
}

/**
 * A comma or space separates pairs only before the next key, so a value may contain either.
 * @param {string} text
 * @param {string} name
 */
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

/** @param {string} detail @param {string} remedy */
const invalidInput = (detail, remedy) => new Problem({ code: "invalid_request", detail, remedy });
