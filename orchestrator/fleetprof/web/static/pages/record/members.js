// The list of a batch's members, with links to their pages.

import { pageUrl, recordPath } from "../../lib/address.js";
import { get } from "../../lib/api.js";
import { button, div, element, fill, muted, prose, refill } from "../../lib/dom.js";
import { action, report } from "../../lib/feedback.js";
import { actions, cell, chips, listingCard, table } from "../../lib/widgets.js";
import { count, printable, shortCommand } from "../../lib/text.js";
import { statusOf, targetOf } from "./description.js";

const PAGE = 50;
const COLUMNS = [["Status"], ["Process"], ["Command or failure", "wide"]];
const byPlace = (a, b) => a.node_id.localeCompare(b.node_id, "en", { numeric: true }) || a.pid - b.pid;

export function createMembers(batch_id, signal) {
  const [body, filters, errorSlot] = [element("tbody", {}), actions(), element("div", {})];
  const more = action({ class: "more", hidden: "" }, "Show more", () => load(cursor));
  const head = div("listing-head", element("h2", {}, "Members"), filters);
  const root = listingCard(head, table("Members", COLUMNS, body, { folding: true }), more, errorSlot);
  let members = [];
  let wanted = "";
  let latestRequest = 0;
  let cursor, counts;

  async function load(from) {
    const request = ++latestRequest;
    const page = await get("profiles", { batch_id, status: wanted, limit: PAGE, cursor: from }, signal);
    if (request !== latestRequest) return;
    members = [...(from ? members : []), ...page.items.sort(byPlace)];
    cursor = page.next_cursor;
    more.hidden = !cursor;
    fill(errorSlot);
    refill(body, members.map(row));
  }

  function choose(name) {
    wanted = name;
    const present = Object.entries(counts).filter(([each, number]) => number || each === wanted);
    const total = Object.values(counts).reduce((sum, number) => sum + number, 0);
    const choice = ([each, number]) =>
      button(
        { "aria-pressed": String(each === wanted), "data-key": `of-${each}`, onclick: () => choose(each) },
        `${count(number)} ${each || "in total"}`,
      );
    refill(filters, (present.length > 1 || wanted !== "") && [["", total], ...present].map(choice));
    load().catch((error) => report(error, (box) => fill(errorSlot, box)));
  }

  function show(batch) {
    root.hidden = !batch.total;
    if (JSON.stringify(batch.counts) === JSON.stringify(counts)) return;
    counts = batch.counts;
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
    error && element("span", {}, prose(printable(error.detail)), " ", muted(prose(printable(error.remedy)))),
  ];
  const name = element(
    "a",
    { href: pageUrl(recordPath(member)), "data-row": "", "data-key": id },
    targetOf(member),
  );
  return element("tr", {}, cell(null, statusOf(member)), cell("target", name), cell("wide", about));
}
