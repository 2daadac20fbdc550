// A small chart of recent readings. Its axis starts at zero, so that noise is not magnified.

const [WIDTH, HEIGHT] = [100, 24];

/** @param {string} tag @param {Strings} attributes */
function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

/**
 * `floor` is the lowest value for the top of the axis, and `format` turns a reading into text.
 * @param {number[]} readings
 * @param {number} floor
 * @param {(reading: number) => string} format
 */
export function sparkline(readings, floor, format) {
  if (!readings || readings.length < 2) return null;
  const top = Math.max(floor, ...readings);
  const points = readings.map((reading, index) => {
    const y = HEIGHT - 1 - ((HEIGHT - 2) * Math.max(reading, 0)) / top;
    return `${((WIDTH * index) / (readings.length - 1)).toFixed(1)},${y.toFixed(1)}`;
  });
  const title = shape("title", {});
  title.textContent = `The last ${readings.length} readings: at most ${format(Math.max(...readings))}`;
  const chart = shape("svg", {
    class: "sparkline",
    role: "img",
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    preserveAspectRatio: "none",
  });
  chart.append(
    title,
    shape("polygon", { points: `0,${HEIGHT} ${points.join(" ")} ${WIDTH},${HEIGHT}` }),
    shape("polyline", { points: points.join(" ") }),
  );
  return chart;
}
