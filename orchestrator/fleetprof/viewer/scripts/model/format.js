// Formats numbers and source locations in the same way as the text formats.

const BYTE_UNITS = ["KiB", "MiB", "GiB", "TiB"];
const twoDecimals = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

function plural(count, noun) {
  return `${whole.format(count)} ${noun}${count === 1 ? "" : /(s|ch)$/.test(noun) ? "es" : "s"}`;
}

function bytes(size) {
  if (size < 1024) return `${size.toFixed(0)} B`;
  const power = Math.min(Math.floor(Math.log2(size) / 10), BYTE_UNITS.length);
  return `${(size / 1024 ** power).toFixed(1)} ${BYTE_UNITS[power - 1]}`;
}

function value(amount, unit) {
  if (unit === "bytes") return bytes(amount);
  if (unit === "threads") return plural(amount, "thread");
  return amount > 0 && amount < 0.1 ? `${(amount * 1000).toFixed(0)} ms` : `${twoDecimals.format(amount)} s`;
}

/** A diff's value, which for time is per second of capture. */
function rate(amount, unit) {
  if (unit === "bytes") return bytes(amount);
  if (unit === "threads") return `${twoDecimals.format(amount)} threads`;
  return `${(amount * 1000).toFixed(amount > 0 && amount < 0.01 ? 1 : 0)} ms/s`;
}

function share(part, total) {
  const percent = total ? (100 * part) / total : 0;
  return percent > 0 && percent < 0.05 ? "<0.1%" : `${percent.toFixed(1)}%`;
}

function location(file, line) {
  return file && line ? `${file}:${line}` : file;
}

const utc = (time) => `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;

viewer.format = { utc, plural, value, rate, share, location };
