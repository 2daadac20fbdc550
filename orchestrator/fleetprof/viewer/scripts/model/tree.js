// The call tree of a set of samples. A node is split into children only when it is wide enough to draw,
// so the cost of a view depends more on its pixels than on the size of the profile.
// A "strip" is one box that replaces adjacent siblings that are too narrow to draw.

const ROOT = -1;
// As a share of the graph's width. Zooming to a strip then magnifies it at least ten times.
const MAX_STRIP_WIDTH = 0.1;

/** A node's entries are `count` consecutive items of `order`, a list that the whole tree shares. */
export class CallNode {
  depth = 0;

  /** @param {number} fn @param {CallNode | null} parent @param {Int32Array} order @param {number} first */
  constructor(fn, parent, order, first) {
    this.fn = fn;
    this.parent = parent;
    this.depth = parent ? parent.depth + 1 : 0;
    this.order = order;
    this.first = first;
    this.count = 0;
    this.start = 0;
    this.value = 0;
    this.self = 0;
    /** @type {CallNode[] | null} */
    this.children = null;
  }

  get entries() {
    return this.order.subarray(this.first, this.first + this.count);
  }
}

export class Tree {
  /**
   * With `keepOrder`, only consecutive entries merge. Otherwise all do, with the heaviest on the left.
   * @param {CallGraph} profile
   * @param {Samples} samples
   */
  constructor(profile, samples, keepOrder = false) {
    this.profile = profile;
    this.samples = samples;
    this.keepOrder = keepOrder;
    const order = new Int32Array(samples.paths.length).map((_, entry) => entry);
    this.root = new CallNode(ROOT, null, order, 0);
    this.root.value = samples.total;
    this.root.count = order.length;
    // The latest node of each function. Reusing this array avoids allocating a map for each split.
    /** @type {(CallNode | null)[]} */
    this.latest = new Array(profile.functions.length).fill(null);
  }

  /** @param {CallNode} node */
  childrenOf(node) {
    node.children ??= this.keepOrder ? this.splitInOrder(node) : this.splitByFunction(node);
    return node.children;
  }

  /** @param {CallNode} node */
  splitByFunction(node) {
    const { paths, weights } = this.samples;
    const { functionOf } = this.profile;
    const { depth, order, first, count } = node;
    const children = [];
    const end = first + count;
    let scattered = false;
    for (let index = first; index < end; ) {
      const path = paths[order[index]];
      if (path.length === depth) {
        node.self += weights[order[index++]];
        continue;
      }
      const fn = functionOf[path[depth]];
      let child = this.latest[fn];
      if (child?.parent !== node) {
        child = this.latest[fn] = new CallNode(fn, node, order, index);
        children.push(child);
      }
      // Stacks arrive sorted, so a child's entries are usually consecutive already.
      scattered ||= index !== child.first + child.count;
      const runEnd = endOfRun(paths, order, index, end, depth);
      child.count += runEnd - index;
      child.value += sumOf(weights, order, index, runEnd);
      index = runEnd;
    }
    if (scattered) this.gather(node, children);
    if (children.length > 1) children.sort((a, b) => b.value - a.value || a.fn - b.fn);
    let start = node.start;
    for (const child of children) {
      child.start = start;
      start += child.value;
    }
    return children;
  }

  /**
   * Reorders the node's entries: each child's entries together, then the node's own.
   * @param {CallNode} node
   * @param {CallNode[]} children
   */
  gather(node, children) {
    const { depth, order } = node;
    let next = node.first;
    for (const child of children) {
      child.first = next;
      next += child.count;
      child.count = 0;
    }
    const entries = node.entries.slice();
    for (let index = 0; index < entries.length; index++) {
      const path = this.samples.paths[entries[index]];
      const child = path.length > depth && this.latest[this.profile.functionOf[path[depth]]];
      order[child ? child.first + child.count++ : next++] = entries[index];
    }
  }

  /** @param {CallNode} node */
  splitInOrder(node) {
    const { paths, weights } = this.samples;
    const { functionOf } = this.profile;
    const { depth, order, first, count } = node;
    const children = [];
    let child = null;
    let start = node.start;
    for (let index = first; index < first + count; index++) {
      const entry = order[index];
      if (paths[entry].length === depth) {
        node.self += weights[entry];
        child = null;
      } else {
        const fn = functionOf[paths[entry][depth]];
        if (child?.fn !== fn) {
          child = new CallNode(fn, node, order, index);
          children.push(child);
          child.start = start;
        }
        child.count++;
        child.value += weights[entry];
      }
      start += weights[entry];
    }
    return children;
  }

  /**
   * Identifies a zoom in few enough characters for a URL: the node's depth, one entry that passes
   * through it and, for a strip, the indexes of the first and last child to show.
   * @param {CallNode} node
   * @param {number[]} [strip]
   */
  addressOf(node, strip) {
    if (!node.depth && !strip) return "";
    return [node.depth, node.entries[0], ...(strip ?? [])].join(".");
  }

  /**
   * An invalid address gives the whole tree.
   * @param {string} address
   */
  zoomAt(address) {
    const [depth, entry, first, last] = address.split(".").map(Number);
    /** @type {CallNode | undefined} */
    let node = this.root;
    while (node && node.depth < depth) {
      node = this.childrenOf(node).find((child) => child.entries.includes(entry));
    }
    node ??= this.root;
    const children = this.childrenOf(node);
    if (!(first <= last && last < children.length)) return { node, start: node.start, value: node.value };
    const { start } = children[first];
    return {
      node,
      strip: [first, last],
      start,
      value: children[last].start + children[last].value - start,
    };
  }

  /**
   * `[line, value]` for each line of the node's function, the heaviest first.
   * @param {CallNode} node
   */
  linesOf(node) {
    const { paths, weights } = this.samples;
    /** @type {Map<number, number>} */
    const values = new Map();
    for (const entry of node.entries) {
      const line = this.profile.lineOf[paths[entry][node.depth - 1]];
      values.set(line, (values.get(line) ?? 0) + weights[entry]);
    }
    return [...values].sort((a, b) => b[1] - a[1]);
  }

  /**
   * The boxes of each row, from left to right.
   * @param {Zoom} zoom
   * @param {number} width
   * @param {number} minWidth
   */
  layOut(zoom, width, minWidth) {
    /** @type {Box[][]} */
    const rows = [];
    /** @type {CallNode | null} */
    let above = zoom.node;
    for (; above; above = above.parent) rows[above.depth] = [{ node: above, x: 0, width }];
    const scale = width / zoom.value;
    for (let depth = zoom.node.depth; ; depth++) {
      /** @type {Box[]} */
      const row = [];
      for (const parent of rows[depth]) {
        if (parent.strip) continue;
        const children = this.childrenOf(parent.node);
        const [first, last] = (parent.node === zoom.node && zoom.strip) || [0, children.length - 1];
        let open = null;
        for (let index = first; index <= last; index++) {
          const node = children[index];
          const x = (node.start - zoom.start) * scale;
          const boxWidth = node.value * scale;
          if (boxWidth >= minWidth) {
            row.push({ node, x, width: boxWidth });
            open = null;
          } else if (open && x - open.x - open.width < minWidth && open.width < MAX_STRIP_WIDTH * width) {
            open.width = x + boxWidth - open.x;
            open.strip[1] = index;
          } else {
            open = { node: parent.node, x, width: boxWidth, strip: [index, index] };
            row.push(open);
          }
        }
      }
      if (!row.length) return rows;
      rows.push(row);
    }
  }
}

// These two loops are most of the work of drawing. The browser compiles small functions soonest.

/**
 * Where the entries from `first` on stop having the same frame at `depth`.
 * @param {Path[]} paths
 * @param {Int32Array} order
 * @param {number} first
 * @param {number} end
 * @param {number} depth
 */
function endOfRun(paths, order, first, end, depth) {
  const frame = paths[order[first]][depth];
  let index = first + 1;
  while (index < end && depth < paths[order[index]].length && paths[order[index]][depth] === frame) index++;
  return index;
}

/** @param {number[]} weights @param {Int32Array} order @param {number} first @param {number} end */
function sumOf(weights, order, first, end) {
  let sum = 0;
  for (let index = first; index < end; index++) sum += weights[order[index]];
  return sum;
}
