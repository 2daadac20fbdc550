// The parts that the service computes: the answer, Your code, groups, tasks, warnings and types.
//
// When the user chooses some of the samples, the host fetches these parts for that choice. A file has no
// host, so it keeps those of the whole result, and says so.

const { div, element, fill, button } = viewer.dom;
// Arrow keys and typing change the choice many times a second.
const SETTLE_MS = 150;

/** `views` are for `createHeading`. `keepStill(redraw)` redraws without moving what the user works with. */
function createAnswer(whole, { host, onClear, onRow, keepStill, onDrawn, ...views }) {
  const [heading, groups, groupCards, warnings] = Array.from({ length: 4 }, () => div("fp-part"));
  const [scope, tasks] = [element("p", { class: "fp-notice fp-scope" }), viewer.createTasks(whole.is_dump)];
  const clear = button({ onclick: onClear }, "Show everything");
  let [shown, filters, asked, request] = [null, null, null, new AbortController()];

  function draw(data) {
    if (data === shown) return;
    shown = data;
    const ownCode = viewer.createApplication(data, { onSelect: onRow });
    fill(heading, viewer.createHeading({ ...data, title: whole.title }, { host, ownCode, scope, ...views }));
    fill(groups, viewer.createHang(data), whole.is_dump && tasks.root, groupCards);
    fill(warnings, viewer.createWarnings(data, host), viewer.createTypes(data));
  }

  function showStacks() {
    // The service has already left out the tasks of other processes, and numbers the rest anew.
    tasks.show(shown, shown === whole ? filters : { ...filters, process: -1 });
    fill(groupCards, viewer.createGroups(shown, filters.search));
  }

  function present(data, label, text) {
    keepStill(() => {
      draw(data);
      showStacks();
      scope.hidden = !label;
      fill(scope, element("strong", {}, label), element("span", {}, text), clear);
      setBusy(false);
    });
    onDrawn();
  }

  function setBusy(isBusy) {
    const parts = [heading, groups, warnings, whole.is_dump ? groupCards : tasks.root];
    for (const part of parts) part.setAttribute("aria-busy", isBusy);
  }

  function show(next) {
    filters = next;
    const { params, words } = viewer.choice.describe(whole, filters);
    if (shown) keepStill(showStacks);
    if (JSON.stringify(params) === asked) return;
    asked = JSON.stringify(params);
    request.abort();
    request = new AbortController();
    host?.onChoice(params);
    if (!words.length) return present(whole, "", "");
    const only = words.join(" · ");
    const lists = whole.is_dump ? "threads and tasks" : `${viewer.wordsFor(whole).item}s`;
    const presentWhole = (why = "") => {
      const text = `The graph and the lists of ${lists} show only ${only}. The rest covers the whole result.`;
      present(whole, "Whole result", `${why} ${text}`.trim());
    };
    if (!host || !shown) presentWhole();
    if (!host) return;
    setBusy(true);
    const { signal } = request;
    setTimeout(async () => {
      try {
        signal.throwIfAborted();
        const data = await host.load(params, signal);
        if (!signal.aborted) present(data, "Showing only", only);
      } catch (error) {
        if (!signal.aborted) presentWhole(`There is no answer for this choice. ${error.message}`);
      }
    }, SETTLE_MS);
  }

  return { heading, groups, warnings, tasks, show, destroy: () => request.abort() };
}

viewer.createAnswer = createAnswer;
