// Statistics for each function. A recursive function counts once in a stack.

/** @param {Profile} profile @param {Samples} samples */
export function totals(profile, { paths, weights }) {
  const { functionOf, lineOf, functions } = profile;
  const frameSelf = new Float64Array(functionOf.length);
  const frameTotal = new Float64Array(functionOf.length);
  const lastSeenIn = new Int32Array(functions.length).fill(-1);
  paths.forEach((path, entry) => {
    for (let depth = 0; depth < path.length; depth++) {
      const frame = path[depth];
      if (lastSeenIn[functionOf[frame]] === entry) continue;
      lastSeenIn[functionOf[frame]] = entry;
      frameTotal[frame] += weights[entry];
    }
    frameSelf[path[path.length - 1]] += weights[entry];
  });

  /** @type {Map<number, {fn: number, self: number, total: number, hottest: number}>} */
  const rows = new Map();
  functionOf.forEach((fn, frame) => {
    if (!frameSelf[frame] && !frameTotal[frame]) return;
    const row = rows.get(fn) ?? { fn, self: 0, total: 0, hottest: frame };
    rows.set(fn, row);
    row.self += frameSelf[frame];
    row.total += frameTotal[frame];
    const hotter = frameSelf[frame] - frameSelf[row.hottest] || frameTotal[frame] - frameTotal[row.hottest];
    if (hotter > 0) row.hottest = frame;
  });
  return [...rows.values()].map(({ hottest, ...row }) => ({ ...row, line: lineOf[hottest] }));
}

/**
 * One function's callers, callees and lines, each as `[function or frame, value]`, the heaviest first.
 * @param {Profile} profile
 * @param {Samples} samples
 * @param {number} fn
 */
export function neighbours(profile, { paths, weights }, fn) {
  const { functionOf, lineOf } = profile;
  const [callers, callees, lines] = [new Tally(), new Tally(), new Tally()];
  const isPart = profile.functions.map((each) => isWrittenIn(each, profile.functions[fn]));
  // A line can have several frames: the function's own, and those of its comprehensions.
  const frameOfLine = new Map();
  paths.forEach((path, entry) => {
    for (let depth = 0; depth < path.length; depth++) {
      if (functionOf[path[depth]] !== fn) continue;
      let inner = depth;
      while (inner + 1 < path.length && isPart[functionOf[path[inner + 1]]]) inner++;
      const line = lineOf[path[inner]];
      if (!frameOfLine.has(line)) frameOfLine.set(line, path[inner]);
      lines.add(frameOfLine.get(line), entry, weights[entry]);
      if (depth > 0) callers.add(functionOf[path[depth - 1]], entry, weights[entry]);
      if (depth + 1 < path.length) callees.add(functionOf[path[depth + 1]], entry, weights[entry]);
    }
  });
  return { callers: callers.ranked(), callees: callees.ranked(), lines: lines.ranked() };
}

/**
 * A comprehension counts as part of its function, as in `OwnCode.steps`. A lambda counts only if its
 * qualified name says so.
 * @param {FunctionData} inner
 * @param {FunctionData} outer
 */
function isWrittenIn(inner, outer) {
  if (inner.file !== outer.file || inner === outer) return false;
  const isOwn = inner.name.startsWith(`${outer.name}.`) && /<(\w+comp|genexpr|lambda)>$/.test(inner.name);
  return isOwn || /^<\w+comp>$/.test(inner.name);
}

/** Sums weights by key, taking each entry at most once for a key. */
class Tally {
  /** @type {Map<number, {value: number, entry: number}>} */
  sums = new Map();

  /** @param {number} key @param {number} entry @param {number} weight */
  add(key, entry, weight) {
    const sum = this.sums.get(key);
    if (!sum) {
      this.sums.set(key, { value: weight, entry });
    } else if (sum.entry !== entry) {
      sum.value += weight;
      sum.entry = entry;
    }
  }

  ranked() {
    return [...this.sums].map(([key, sum]) => [key, sum.value]).sort((a, b) => b[1] - a[1]);
  }
}

/**
 * The weight of the stacks that pass through at least one matching frame.
 * @param {Samples} samples
 * @param {Matches} matches
 */
export function weightOfMatches({ paths, weights }, matches) {
  let sum = 0;
  paths.forEach((path, entry) => {
    let depth = 0;
    while (depth < path.length && !matches.frames[path[depth]]) depth++;
    if (depth < path.length) sum += weights[entry];
  });
  return sum;
}
