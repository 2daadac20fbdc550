// Formats the amounts that only the browser knows, such as a zoomed value or a live age. The service parses
// what users type. tests/browser/test_viewer.py holds this module to common/text.py and common/amounts.py.

const BYTE_UNITS = ["KiB", "MiB", "GiB", "TiB"];
const SECONDS_PER_UNIT = { d: 86400, h: 3600, min: 60 };
const twoDecimals = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** @param {number} number */
export const count = (number) => whole.format(number);

/** @param {number} number @param {string} noun */
export function plural(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : /(s|ch)$/.test(noun) ? "es" : "s"}`;
}

/** @param {number | null} size */
export function bytes(size) {
  if (size === null) return "";
  if (size < 1024) return `${size.toFixed(0)} B`;
  const power = Math.min(Math.floor(Math.log2(size) / 10), BYTE_UNITS.length);
  return `${(size / 1024 ** power).toFixed(1)} ${BYTE_UNITS[power - 1]}`;
}

/** @param {number} amount @param {Unit} unit */
export function value(amount, unit) {
  if (unit === "bytes") return bytes(amount);
  if (unit === "threads") return plural(amount, "thread");
  return amount > 0 && amount < 0.1 ? `${(amount * 1000).toFixed(0)} ms` : `${twoDecimals.format(amount)} s`;
}

/**
 * A diff's value, which for time is per second of capture.
 * @param {number} amount
 * @param {Unit} unit
 */
export function rate(amount, unit) {
  if (unit === "bytes") return bytes(amount);
  if (unit === "threads") return `${twoDecimals.format(amount)} threads`;
  return `${(amount * 1000).toFixed(amount > 0 && amount < 0.01 ? 1 : 0)} ms/s`;
}

/**
 * Rounded to a whole number of one unit.
 * @param {number} seconds
 */
export function roughTime(seconds) {
  const [unit, size] = Object.entries(SECONDS_PER_UNIT).find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${Math.round(Math.max(seconds, 0) / size)} ${unit}`;
}

/**
 * Exact, for a duration that a user chose.
 * @param {number} seconds
 */
export function duration(seconds) {
  const [unit, size] = Object.entries(SECONDS_PER_UNIT).find(
    ([, each]) => seconds && seconds % each === 0,
  ) ?? ["s", 1];
  return `${seconds / size} ${unit}`;
}

/**
 * Exact, for a size that a user chose.
 * @param {number} amount
 */
export function size(amount) {
  const units = { GiB: 2 ** 30, GB: 1e9, MiB: 2 ** 20, MB: 1e6 };
  const [unit, each] = Object.entries(units).find(([, each]) => amount % each === 0) ?? ["B", 1];
  return `${amount / each} ${unit}`;
}

/** @param {number | null} seconds */
export function delay(seconds) {
  if (seconds === null) return "–";
  if (Math.abs(seconds) >= 1) return `${seconds.toFixed(1)} s`;
  return `${(seconds * 1000).toFixed(Math.abs(seconds) < 0.01 ? 1 : 0)} ms`;
}

/** @param {number} part @param {number} total */
export function share(part, total) {
  const percent = total ? (100 * part) / total : 0;
  return percent > 0 && percent < 0.05 ? "<0.1%" : `${percent.toFixed(1)}%`;
}

/** @param {string} file @param {number} line */
export function location(file, line) {
  return file && line ? `${file}:${line}` : file;
}

/** @param {string | number} time */
export const utc = (time) => `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;
