// The profile's data, and the samples of it that a view selects.
//
// Samples are `{paths, weights, total}`: parallel lists of entries, where a path is a list of frames.
(function (viewer) {
  "use strict";

  class Profile {
    constructor(data) {
      this.data = data;
      this.unit = data.unit;
      this.stacks = expand(data.stacks);
      this.functions = [...data.functions];
      this.functionOf = data.frames.map((frame) => frame[0]);
      this.lineOf = data.frames.map((frame) => frame[1]);
      this.libraryOnlyFrame = this.addFrame("(library code only)");
      this.threadFrames = new Map();
    }

    /** A frame that stands for something other than code. */
    addFrame(name) {
      this.functions.push({ name, file: "", short_file: "", application: false, synthetic: true });
      this.lineOf.push(0);
      return this.functionOf.push(this.functions.length - 1) - 1;
    }

    /** One entry for each distinct stack of the chosen threads. */
    merged(state) {
      const weightOf = new Float64Array(this.stacks.length);
      for (const thread of this.data.threads.filter(chosenBy(state))) {
        thread.stacks.forEach((stack, run) => (weightOf[stack] += thread.weights[run]));
      }
      const samples = { paths: [], weights: [], total: 0 };
      weightOf.forEach((weight, stack) => add(samples, weight > 0 && this.path(stack, state), weight));
      return samples;
    }

    /** One entry for each run of samples. Several threads lie side by side, each under its name. */
    inTimeOrder(state) {
      const threads = this.data.threads.filter(chosenBy(state)).filter((thread) => thread.stacks.length);
      const samples = { paths: [], weights: [], total: 0 };
      for (const thread of threads) {
        const prefix = threads.length > 1 ? [this.threadFrame(thread)] : [];
        const paths = new Map();
        thread.stacks.forEach((stack, run) => {
          if (!paths.has(stack)) paths.set(stack, prefix.concat(this.path(stack, state)));
          add(samples, paths.get(stack), thread.weights[run]);
        });
      }
      return samples;
    }

    path(stack, { hideLibrary }) {
      const frames = this.stacks[stack];
      if (!hideLibrary) return frames;
      const own = frames.filter((frame) => this.functions[this.functionOf[frame]].application);
      return own.length ? own : [this.libraryOnlyFrame];
    }

    threadFrame(thread) {
      if (!this.threadFrames.has(thread)) {
        const { processes } = this.data;
        const where = processes.length > 1 ? `, ${processes[thread.process].name}` : "";
        this.threadFrames.set(thread, this.addFrame(thread.label + where));
      }
      return this.threadFrames.get(thread);
    }

    /** For each function, whether the search finds it. Null when there is no search. */
    matches(search) {
      return search.trim() ? this.functions.map(foundBy(search)) : null;
    }
  }

  /** Each stack arrives as the number of frames it shares with the one before, then the rest. */
  function expand(frontCoded) {
    let stack = [];
    return frontCoded.map((coded) => (stack = stack.slice(0, coded[0]).concat(coded.slice(1))));
  }

  function add(samples, path, weight) {
    if (weight <= 0) return;
    samples.paths.push(path);
    samples.weights.push(weight);
    samples.total += weight;
  }

  function inverted(samples) {
    return { ...samples, paths: samples.paths.map((path) => path.slice().reverse()) };
  }

  /** A test for threads and dumps. A thread's name chooses all threads so named; its label, just the one. */
  function chosenBy({ process, thread: wanted }) {
    return (thread) =>
      (process < 0 || thread.process === process) &&
      (!wanted || thread.name === wanted || thread.label === wanted);
  }

  function foundBy(search) {
    const wanted = search.trim().toLowerCase();
    return (fn) =>
      wanted !== "" &&
      !fn.synthetic &&
      (fn.name.toLowerCase().includes(wanted) || fn.short_file.toLowerCase().includes(wanted));
  }

  viewer.profile = { Profile, inverted, chosenBy, foundBy };
})(globalThis.FleetprofViewer);
