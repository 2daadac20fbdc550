// The list of a batch's members, with links to their pages.

import { isBatch, pageUrl, recordPath } from "../../lib/address.js";
import { get } from "../../lib/api.js";
import { muted, prose, refill } from "../../lib/controls.js";
import { action, report } from "../../lib/feedback.js";
import { printable, shortCommand } from "../../lib/text.js";
import { actions, cell, chips, listingCard, table } from "../../lib/widgets.js";
import { button, div, element, fill } from "../../viewer/scripts/dom.js";
import { count, plural } from "../../viewer/scripts/format.js";
import { causeOf, statusOf, targetOf } from "./description.js";

const PAGE = 50;
const MAX_PAGE = 1000;
const COLUMNS = [["Status"], ["Process"], ["Command or failure", "wide"]];

/** @param {string} batch_id @param {AbortSignal} signal */
export function createMembers(batch_id, signal) {
  const [body, filters, errorSlot] = [element("tbody", {}), actions(), element("div", {})];
  const more = action({ class: "more", hidden: "" }, "Show more", () => load(cursor));
  const shown = muted();
  const head = div("listing-head", element("h2", {}, "Members"), shown, filters);
  const root = listingCard(head, table("Members", COLUMNS, body, { folding: true }), more, errorSlot);
  /** @type {api.ProfileRecord[]} */
  let members = [];
  let wanted = "";
  let latestRequest = 0;
  /** @type {string | null} */
  let cursor = null;
  /** @type {Record<string, number>} */
  let counts;
  let total = 0;

  /** @param {string | null} from @param {number} limit */
  async function load(from, limit = PAGE) {
    const request = ++latestRequest;
    const page = await get(
      "profiles",
      { batch_id, status: wanted, order: "target", limit, cursor: from },
      signal,
    );
    if (request !== latestRequest) return;
    members = [...(from ? members : []), ...page.items];
    cursor = page.next_cursor;
    more.hidden = !cursor;
    const all = wanted ? counts[wanted] : total;
    shown.textContent = cursor
      ? `${count(members.length)} of ${count(all)}`
      : plural(members.length, "process");
    more.textContent = `Show more (${count(Math.max(all - members.length, 1))} left)`;
    fill(errorSlot);
    refill(body, members.map(row));
  }

  /** @param {string} name */
  function choose(name) {
    // While the batch runs, the rows that the user has opened stay.
    const limit = name === wanted ? Math.min(Math.max(members.length, PAGE), MAX_PAGE) : PAGE;
    wanted = name;
    const present = Object.entries(counts).filter(([each, number]) => number || each === wanted);
    /** @param {[status: string, count: number]} entry */
    const choice = ([each, number]) =>
      button(
        { "aria-pressed": String(each === wanted), "data-key": `of-${each}`, onclick: () => choose(each) },
        `${count(number)} ${each || "in total"}`,
      );
    refill(filters, (present.length > 1 || wanted !== "") && [choice(["", total]), present.map(choice)]);
    load(null, limit).catch((error) => report(error, (box) => fill(errorSlot, box)));
  }

  /** @param {CaptureRecord} batch */
  function show(batch) {
    if (!isBatch(batch)) return;
    root.hidden = !batch.total;
    if (JSON.stringify(batch.counts) === JSON.stringify(counts)) return;
    ({ counts, total } = batch);
    choose(wanted);
  }

  return { root, show };
}

/** @param {api.ProfileRecord} member */
function row(member) {
  const { error, process, profiling_id: id } = member;
  const { role, rank } = process?.labels ?? {};
  const about = [
    process &&
      div("command-line", [
        element("span", { class: "command" }, shortCommand(process.command)),
        chips({ ...(role && { role }), ...(rank && { rank }) }),
      ]),
    causeOf(member) && div("cause", causeOf(member)),
    error && element("span", {}, prose(printable(error.detail)), " ", muted(prose(printable(error.remedy)))),
  ];
  const name = element(
    "a",
    { href: pageUrl(recordPath(member)), "data-row": "", "data-key": id },
    targetOf(member),
  );
  return element("tr", {}, cell(null, statusOf(member)), cell("target", name), cell("wide", about));
}
