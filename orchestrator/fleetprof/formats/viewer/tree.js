// The call tree of some samples. A node is split only when it is wide enough to be drawn, so the cost
// of a view follows its pixels more than the size of the profile.
(function (viewer) {
  "use strict";

  const ROOT = -1;
  // Of the graph's width, so that zooming to a crowd magnifies it at least tenfold.
  const WIDEST_CROWD = 0.1;

  function newNode(fn, parent) {
    const depth = parent ? parent.depth + 1 : 0;
    return { fn, parent, depth, start: 0, value: 0, self: 0, entries: [], children: null };
  }

  class Tree {
    /** With `keepOrder`, only neighbouring entries merge. Otherwise all do, the heaviest on the left. */
    constructor(profile, samples, keepOrder) {
      this.profile = profile;
      this.samples = samples;
      this.keepOrder = keepOrder;
      this.root = newNode(ROOT, null);
      this.root.value = samples.total;
      this.root.entries = samples.paths.map((_, entry) => entry);
    }

    childrenOf(node) {
      node.children ??= this.keepOrder ? this.splitInOrder(node) : this.splitByFunction(node);
      return node.children;
    }

    splitByFunction(node) {
      const { paths, weights } = this.samples;
      const { functionOf } = this.profile;
      const childOf = new Map();
      let child = null;
      for (const entry of node.entries) {
        if (paths[entry].length === node.depth) {
          node.self += weights[entry];
          continue;
        }
        const fn = functionOf[paths[entry][node.depth]];
        // Stacks arrive sorted, so most entries go where the last one went.
        if (child?.fn !== fn) child = childOf.get(fn);
        if (!child) childOf.set(fn, (child = newNode(fn, node)));
        child.entries.push(entry);
        child.value += weights[entry];
      }
      const children = [...childOf.values()].sort((a, b) => b.value - a.value || a.fn - b.fn);
      let start = node.start;
      for (const child of children) {
        child.start = start;
        start += child.value;
      }
      return children;
    }

    splitInOrder(node) {
      const { paths, weights } = this.samples;
      const { functionOf } = this.profile;
      const children = [];
      let child = null;
      let start = node.start;
      for (const entry of node.entries) {
        if (paths[entry].length === node.depth) {
          node.self += weights[entry];
          child = null;
        } else {
          const fn = functionOf[paths[entry][node.depth]];
          if (child?.fn !== fn) {
            children.push((child = newNode(fn, node)));
            child.start = start;
          }
          child.entries.push(entry);
          child.value += weights[entry];
        }
        start += weights[entry];
      }
      return children;
    }

    /**
     * A name for a zoom that is short enough for a URL: the node's depth, one entry that passes
     * through it and, for a crowd, the first and last of the node's children to show.
     */
    addressOf(node, crowd) {
      if (!node.depth && !crowd) return "";
      return [node.depth, node.entries[0], ...(crowd ?? [])].join(".");
    }

    /** `{node, crowd, start, value}`: what fills the width. All of it, if the address names nothing here. */
    zoomAt(address) {
      const [depth, entry, first, last] = address.split(".").map(Number);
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
        crowd: [first, last],
        start,
        value: children[last].start + children[last].value - start,
      };
    }

    /** `[line, value]` for each line of the node's function, the heaviest first. */
    linesOf(node) {
      const { paths, weights } = this.samples;
      const values = new Map();
      for (const entry of node.entries) {
        const line = this.profile.lineOf[paths[entry][node.depth - 1]];
        values.set(line, (values.get(line) ?? 0) + weights[entry]);
      }
      return [...values].sort((a, b) => b[1] - a[1]);
    }

    /**
     * The boxes `{node, x, width}` of each row, from left to right. Neighbours too thin to draw become
     * one box, whose `node` is their parent and whose `crowd` is the first and last of their indexes.
     */
    layOut(zoom, width, minWidth) {
      const rows = [];
      for (let node = zoom.node; node; node = node.parent) rows[node.depth] = [{ node, x: 0, width }];
      const scale = width / zoom.value;
      for (let depth = zoom.node.depth; ; depth++) {
        const row = [];
        for (const parent of rows[depth]) {
          if (parent.crowd) continue;
          const children = this.childrenOf(parent.node);
          const [first, last] = (parent.node === zoom.node && zoom.crowd) || [0, children.length - 1];
          let open = null;
          for (let index = first; index <= last; index++) {
            const node = children[index];
            const x = (node.start - zoom.start) * scale;
            const boxWidth = node.value * scale;
            if (boxWidth >= minWidth) {
              row.push({ node, x, width: boxWidth });
              open = null;
            } else if (open && x - open.x - open.width < minWidth && open.width < WIDEST_CROWD * width) {
              open.width = x + boxWidth - open.x;
              open.crowd[1] = index;
            } else {
              open = { node: parent.node, x, width: boxWidth, crowd: [index, index] };
              row.push(open);
            }
          }
        }
        if (!row.length) return rows;
        rows.push(row);
      }
    }
  }

  viewer.Tree = Tree;
})(globalThis.FleetprofViewer);
