// The history page: find captures, pin them, and choose two to compare.

import { go, idOf, pageUrl, recordPath, rememberHistory, saveInUrl } from "../lib/address.js";
import { get } from "../lib/api.js";
import { checkbox, link, muted, prose, refill, slot } from "../lib/controls.js";
import { action, emptyState, poll, report } from "../lib/feedback.js";
import { elementOf, isInUse, isPlainClick, isPointerActive } from "../lib/interaction.js";
import { isUntimed, kindName } from "../lib/text.js";
import { cell, chips, listingCard, pageHead, table, when } from "../lib/widgets.js";
import { button, div, element, fill } from "../viewer/scripts/dom.js";
import { duration, utc } from "../viewer/scripts/format.js";
import { createFilters, sourcesFor } from "./history/filters.js";
import { readTimeline } from "./history/timeline.js";
import { pinButton } from "./record/actions.js";
import { causeOf, statusOf, subjectOf, targetOf } from "./record/description.js";

const MAX_PAGES_IN_LINK = 20;
const COLUMNS = [
  ["", "pick"],
  ["When"],
  ["Kind"],
  ["Target", "wide"],
  ["Status", "last"],
  ["By", "desktop"],
  [""],
];

/** @param {Page} page */
export async function showHistory({ root, params, signal, service, setTitle }) {
  const filters = createFilters(params, search);
  const body = element("tbody", {});
  const listing = table("History", COLUMNS, body, { folding: true });
  const [errorSlot, filterProblem, empty] = [slot(), slot(), slot()];
  const comparing = div("fp-card capture capture-row");
  const more = action({ class: "more", hidden: "" }, "Show more", readMore);
  const results = listingCard(listing, empty, more);
  let chosen = await chosenIn(params, signal);
  /** @type {CaptureRecord[]} */
  let records = [];
  let pages = Math.min(Math.max(Math.floor(Number(params.pages)) || 1, 1), MAX_PAGES_IN_LINK);
  let latestRequest = 0;
  let searched = "";
  /** @type {(() => Record<string, Params>) | null} */
  let sources = null;

  function saveState() {
    rememberHistory(filters.values());
    saveInUrl({ ...filters.values(), pages: pages > 1 && pages, chosen: chosen.map(recordPath).join(",") });
  }

  async function search() {
    if (searched === JSON.stringify(filters.values())) return;
    if (searched) pages = 1;
    searched = JSON.stringify(filters.values());
    saveState();
    fill(filterProblem);
    try {
      const values = filters.values();
      sources = () => sourcesFor(values);
      await read();
    } catch (error) {
      if (error.transient) return report(error, (box) => fill(errorSlot, box));
      report(error, (box) => fill(filterProblem, box));
      results.hidden = true;
      sources = null;
    }
  }

  /** Reads every page that is shown, so that all rows stay current. */
  async function read() {
    if (!sources) return;
    const request = ++latestRequest;
    const found = await readTimeline(sources(), pages, signal);
    if (request !== latestRequest) return;
    [records, more.hidden, results.hidden] = [found.records, !found.more, false];
    draw();
  }

  function readMore() {
    pages += 1;
    saveState();
    return read();
  }

  /** @param {CaptureRecord} record @param {boolean} on */
  function choose(record, on) {
    chosen = [
      ...chosen.filter((other) => idOf(other) !== idOf(record)).slice(on ? -1 : 0),
      ...(on ? [record] : []),
    ];
    saveState();
    draw();
  }

  function draw() {
    refill(body, records.map(row));
    listing.hidden = !records.length;
    fill(empty, !records.length && whenEmpty(Object.values(filters.values()).some(Boolean)));
    comparing.hidden = !chosen.length && records.length < 2;
    refill(
      comparing,
      comparison(chosen, () => {
        for (const record of chosen) choose(record, false);
      }),
    );
  }

  /** @param {CaptureRecord} record */
  function row(record) {
    const id = idOf(record);
    const href = pageUrl(recordPath(record));
    const picked = chosen.some((other) => idOf(other) === id);
    const hint = !record.has_result
      ? "It has no result"
      : chosen.some((o) => o.kind !== record.kind) && "It is of another kind";
    const about = {
      "aria-label": `Compare ${targetOf(record)}, ${utc(record.created_at)}`,
      "data-key": `pick-${id}`,
    };
    const box = checkbox({ ...about, title: hint, onchange: () => choose(record, box.checked) }, picked);
    box.disabled = Boolean(hint) && !picked;
    /** @param {CaptureRecord} now */
    const pinned = (now) => {
      Object.assign(record, now);
      draw();
    };
    /** @param {KeyboardEvent} event */
    const onkeydown = (event) => {
      if (event.key !== " ") return;
      event.preventDefault();
      box.click();
    };
    /** @param {Event} event */
    const onclick = (event) => isPlainClick(event) && !elementOf(event).matches(".pick") && go(href);
    return element("tr", { class: "pickable", onclick }, [
      cell("pick", element("label", {}, box)),
      cell("fp-muted", when(record.created_at)),
      cell(null, kindName(record.kind), " ", !isUntimed(record.kind) && muted(duration(record.duration))),
      cell(
        "wide",
        div("command-line", [
          element("a", { href, "data-row": "", "data-key": id, onkeydown }, targetOf(record)),
          element("span", { class: "command fp-muted" }, subjectOf(record)),
          chips(record.tags, (pair) => filters.set("tag", pair)),
        ]),
        causeOf(record) && div("cause", causeOf(record)),
      ),
      cell("last", statusOf(record)),
      cell("desktop fp-muted", record.submitted_by),
      cell(
        null,
        service.mayManage ? pinButton(record, pinned, { class: "quiet" }) : record.pinned && "Pinned",
      ),
    ]);
  }

  setTitle("History");
  await search();
  fill(root, pageHead("History"), filters.root, errorSlot, filterProblem, results, comparing);
  const seconds = () => (records.some((record) => !record.finished_at) ? 2 : 10);
  poll({ seconds, signal, errorSlot }, () => {
    // New rows would move the others under the pointer.
    const pointedAt = isPointerActive(body) && records.every((record) => record.finished_at);
    return pointedAt || isInUse(body) || read();
  });
}

/**
 * The chosen records in the URL. A record that no longer exists is left out.
 * @param {Strings} params
 * @param {AbortSignal} signal
 */
async function chosenIn(params, signal) {
  const paths = (params.chosen ?? "").split(",").filter((path) => /^(profiles|batches)\/[\w-]+$/.test(path));
  const found = await Promise.allSettled(
    paths.slice(0, 2).map((path) => /** @type {Promise<CaptureRecord>} */ (get(path, {}, signal))),
  );
  return found.filter((each) => each.status === "fulfilled").map(({ value }) => value);
}

/** @param {CaptureRecord[]} chosen @param {() => void} onClear */
function comparison(chosen, onClear) {
  if (!chosen.length) return muted("Choose two captures of the same kind to compare them.");
  const [base, newer] = chosen.toSorted((a, b) => Date.parse(a.created_at) - Date.parse(b.created_at));
  /** @param {CaptureRecord} record */
  const name = (record) => [targetOf(record), " ", muted(when(record.created_at))];
  const href = newer && pageUrl("diff", { base: idOf(base), new: idOf(newer) });
  return [
    div("capture-targets", [
      element("span", {}, name(base), " → ", newer ? name(newer) : muted("choose another")),
      button({ class: "quiet", onclick: onClear }, "Clear"),
    ]),
    href
      ? element("a", { class: "button primary", href }, "Compare")
      : button({ class: "primary", disabled: "" }, "Compare"),
  ];
}

/** @param {boolean} filtered */
function whenEmpty(filtered) {
  if (filtered)
    return emptyState(
      "Nothing matches",
      "Values must match exactly.",
      link("./history", "Clear the filters"),
    );
  const advice = [
    "Choose a process in ",
    link("./", "the fleet"),
    ...prose(", or run `fleetprof cpu --pid PID`."),
  ];
  return emptyState("Nothing has been captured yet", advice);
}
