// The list of a batch's members, with links to their pages.

import { pageUrl, recordPath } from "../../lib/address.js";
import { get } from "../../lib/api.js";
import { button, div, element, fill, muted, prose, refill } from "../../lib/dom.js";
import { action, report } from "../../lib/feedback.js";
import { actions, cell, chips, listingCard, table } from "../../lib/widgets.js";
import { count, plural, printable, shortCommand } from "../../lib/text.js";
import { causeOf, statusOf, targetOf } from "./description.js";

const PAGE = 50;
const MAX_PAGE = 1000;
const COLUMNS = [["Status"], ["Process"], ["Command or failure", "wide"]];

export function createMembers(batch_id, signal) {
  const [body, filters, errorSlot] = [element("tbody", {}), actions(), element("div", {})];
  const more = action({ class: "more", hidden: "" }, "Show more", () => load(cursor));
  const shown = muted();
  const head = div("listing-head", element("h2", {}, "Members"), shown, filters);
  const root = listingCard(head, table("Members", COLUMNS, body, { folding: true }), more, errorSlot);
  let members = [];
  let wanted = "";
  let latestRequest = 0;
  let cursor, counts, total;

  async function load(from, limit = PAGE) {
    const request = ++latestRequest;
    const page = await get("profiles", { batch_id, status: wanted, order: "target", limit, cursor: from }, signal);
    if (request !== latestRequest) return;
    members = [...(from ? members : []), ...page.items];
    cursor = page.next_cursor;
    more.hidden = !cursor;
    const all = wanted ? counts[wanted] : total;
    shown.textContent = cursor ? `${count(members.length)} of ${count(all)}` : plural(members.length, "process");
    more.textContent = `Show more (${count(Math.max(all - members.length, 1))} left)`;
    fill(errorSlot);
    refill(body, members.map(row));
  }

  function choose(name) {
    // While the batch runs, the rows that the user has opened stay.
    const limit = name === wanted ? Math.min(Math.max(members.length, PAGE), MAX_PAGE) : PAGE;
    wanted = name;
    const present = Object.entries(counts).filter(([each, number]) => number || each === wanted);
    const choice = ([each, number]) =>
      button(
        { "aria-pressed": String(each === wanted), "data-key": `of-${each}`, onclick: () => choose(each) },
        `${count(number)} ${each || "in total"}`,
      );
    refill(filters, (present.length > 1 || wanted !== "") && [["", total], ...present].map(choice));
    load(null, limit).catch((error) => report(error, (box) => fill(errorSlot, box)));
  }

  function show(batch) {
    root.hidden = !batch.total;
    if (JSON.stringify(batch.counts) === JSON.stringify(counts)) return;
    ({ counts, total } = batch);
    choose(wanted);
  }

  return { root, show };
}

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
