// The user's choice of samples: a time, a process, some threads and a function. Everything shown follows it.

const { format } = viewer;
const { chosenBy, slicesOf } = viewer.profile;
const NO_CHOICE = Object.freeze({ time: "", process: -1, thread: "", focus: "" });

/** `{params, words}`: the choice as the API's parameters, and as phrases. Both are empty without a choice. */
function describe(data, filters) {
  const [params, words] = [{}, []];
  if (filters.time) {
    const span = slicesOf(filters.time);
    params.between = span.map((slice) => Number((slice * data.timeline.slice_seconds).toFixed(2))).join("-");
    words.push(stretchInWords(data.timeline, span));
  }
  if (filters.process >= 0) {
    params.process = data.processes[filters.process].key;
    words.push(data.processes[filters.process].name);
  }
  if (filters.thread || filters.threadSearch) {
    params.thread = threadKeys(data, filters);
    words.push(filters.thread ? `thread ${filters.thread}` : `threads that match “${filters.threadSearch}”`);
  }
  if (filters.focus) {
    params.focus = filters.focus;
    words.push(`${viewer.wordsFor(data).through} ${filters.focus}`);
  }
  return { params, words };
}

/** A name stands for all threads that have it. Where only some of those are chosen, their ids do. */
function threadKeys({ threads }, filters) {
  const isChosen = chosenBy(filters);
  const others = threads.filter(chosenBy({ process: filters.process })).filter((thread) => !isChosen(thread));
  const shared = new Set(others.map((thread) => thread.name));
  const keys = new Set(threads.filter(isChosen).map(({ name, id }) => (shared.has(name) ? id : name)));
  // A search may find only threads of other processes. The API then says that there is no such thread.
  return keys.size ? [...keys] : [filters.threadSearch];
}

/** The time of day, in UTC, at which a slice begins. */
function clock(timeline, slice) {
  return format.utc(Date.parse(timeline.started_at) + slice * timeline.slice_seconds * 1000).slice(11, 19);
}

const stretchInWords = (timeline, [first, end]) => `${clock(timeline, first)} to ${clock(timeline, end)} UTC`;

viewer.choice = { NO_CHOICE, describe, clock, stretchInWords };
