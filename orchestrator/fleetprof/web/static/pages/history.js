// What has been captured: find it, pin it, and choose two to compare.

import { idOf, isBatch, go, pageUrl, recordPath, remember } from "../lib/address.js";
import { get } from "../lib/api.js";
import {
  button,
  cell,
  checkbox,
  element,
  fill,
  isAimedAt,
  isInUse,
  isPlainClick,
  link,
  muted,
  prose,
  refill,
  table,
} from "../lib/dom.js";
import { action, emptyState, keepFresh, report } from "../lib/feedback.js";
import { chips, pageHead, when } from "../lib/widgets.js";
import { count, duration, kindName, printable, selectorText, shortCommand, utc } from "../lib/text.js";
import { createFilters, sourcesFor } from "./history/filters.js";
import { timeline } from "./history/timeline.js";
import { pinButton } from "./record/actions.js";
import { statusOf, targetOf } from "./record/description.js";

const COLUMNS = [
  ["", "pick"],
  ["When"],
  ["Kind"],
  ["Of", "wide"],
  ["Status", "last"],
  ["By", "roomy"],
  ["", "roomy"],
];

export async function showHistory({ root, params, signal, service, setTitle }) {
  const filters = createFilters(params, search);
  const body = element("tbody", {});
  const listing = table("History", COLUMNS, body, { folding: true });
  const [trouble, empty] = [1, 2].map(() => element("div", { class: "slot" }));
  const comparing = element("div", { class: "fp-card capture capture-row" });
  const more = action({ class: "more", hidden: "" }, "Show more", readMore);
  let chosen = await chosenIn(params, signal);
  let records = [];
  let paged = false;
  let searched, read, newest;

  const keepInAddress = () => remember({ ...filters.values(), chosen: chosen.map(recordPath).join(",") });

  async function search() {
    if (searched === JSON.stringify(filters.values())) return;
    searched = JSON.stringify(filters.values());
    keepInAddress();
    fill(trouble);
    try {
      await readFirst();
    } catch (error) {
      report(error, (box) => fill(trouble, box));
      listing.hidden = more.hidden = true;
      read = newest = null;
    }
  }

  async function readFirst() {
    const mine = (newest = timeline(sourcesFor(filters.values()), signal));
    const found = await mine();
    if (mine !== newest) return;
    [read, records, more.hidden, paged] = [mine, found.records, !found.more, false];
    draw();
  }

  async function readMore() {
    paged = true;
    const mine = read;
    const found = await mine();
    if (mine !== read) return;
    [records, more.hidden] = [[...records, ...found.records], !found.more];
    draw();
  }

  function choose(record, on) {
    chosen = [
      ...chosen.filter((other) => idOf(other) !== idOf(record)).slice(on ? -1 : 0),
      ...(on ? [record] : []),
    ];
    keepInAddress();
    draw();
  }

  function draw() {
    refill(body, records.map(row));
    listing.hidden = !records.length;
    fill(empty, !records.length && whenEmpty(Object.values(filters.values()).some(Boolean)));
    comparing.hidden = !chosen.length && records.length < 2;
    refill(
      comparing,
      comparison(chosen, () => chosen.forEach((record) => choose(record, false))),
    );
  }

  function row(record) {
    const id = idOf(record);
    const href = pageUrl(recordPath(record));
    const picked = chosen.some((other) => idOf(other) === id);
    const why = !record.has_result
      ? "It has no result"
      : chosen.some((o) => o.kind !== record.kind) && "Another kind";
    const about = {
      "aria-label": `Compare ${targetOf(record)}, ${utc(record.created_at)}`,
      "data-key": `pick-${id}`,
    };
    const box = checkbox({ ...about, title: why, onchange: () => choose(record, box.checked) }, picked);
    box.disabled = Boolean(why) && !picked;
    const pinned = (now) => {
      Object.assign(record, now);
      draw();
    };
    const onkeydown = (event) => event.key === " " && (event.preventDefault(), box.click());
    const onclick = (event) => isPlainClick(event) && !event.target.matches(".pick") && go(href);
    return element("tr", { class: "pickable", onclick }, [
      cell("pick", element("label", {}, box)),
      cell("fp-muted", when(record.created_at)),
      cell(null, kindName(record.kind), " ", record.kind !== "stacks" && muted(duration(record.duration))),
      cell(
        "wide",
        element("div", { class: "command-line" }, [
          element("a", { href, "data-row": "", "data-key": id, onkeydown }, targetOf(record)),
          element("span", { class: "command fp-muted" }, subjectOf(record)),
          chips(record.tags, (pair) => filters.set("tag", pair)),
        ]),
      ),
      cell("last", statusOf(record)),
      cell("roomy fp-muted", record.submitted_by),
      cell(
        "roomy",
        service.mayManage ? pinButton(record, pinned, { class: "quiet" }) : record.pinned && "Pinned",
      ),
    ]);
  }

  setTitle("History");
  await search();
  const card = element("section", { class: "fp-card listing" }, listing, empty, more);
  fill(root, pageHead("History"), filters.root, trouble, card, comparing);
  const seconds = () => (records.some((record) => !record.finished_at) ? 2 : 10);
  keepFresh({ seconds, signal, trouble }, () => {
    // New rows would shift the others under the pointer, and a longer list would shrink to its first page.
    const pointedAt = isAimedAt(body) && records.every((record) => record.finished_at);
    return !read || paged || pointedAt || isInUse(body) || readFirst();
  });
}

/** Those that a link names. One that has since gone is left out. */
async function chosenIn(params, signal) {
  const paths = (params.chosen ?? "").split(",").filter((path) => /^(profiles|batches)\/[\w-]+$/.test(path));
  const found = await Promise.allSettled(paths.slice(0, 2).map((path) => get(path, {}, signal)));
  return found.map(({ value }) => value).filter(Boolean);
}

function subjectOf(record) {
  if (record.error) return printable(record.error.detail);
  if (!isBatch(record)) return shortCommand(record.process?.command ?? "");
  const failed = record.counts.failed > 0 && `${count(record.counts.failed)} failed`;
  return [record.selector && selectorText(record.selector), failed].filter(Boolean).join(" · ");
}

function comparison(chosen, onClear) {
  if (!chosen.length) return muted("Tick two of one kind to see what changed between them.");
  const [base, newer] = chosen.toSorted((a, b) => Date.parse(a.created_at) - Date.parse(b.created_at));
  const name = (record) => [targetOf(record), " ", muted(when(record.created_at))];
  const href = newer && pageUrl("diff", { base: idOf(base), new: idOf(newer) });
  return [
    element("div", { class: "capture-who" }, [
      element("span", {}, name(base), " → ", newer ? name(newer) : muted("tick another")),
      button({ class: "quiet", onclick: onClear }, "Clear"),
    ]),
    href
      ? element("a", { class: "button primary", href }, "Compare")
      : button({ class: "primary", disabled: "" }, "Compare"),
  ];
}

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
