// The header above the graph: the title, the answer, and how the profile was taken. Also the warnings.

import { button, div, element } from "../dom.js";
import * as format from "../format.js";

const NOTICES_SHOWN = 5;
// The label and the style of each role of a statement.
/** @type {Record<string, [label: string, style: string]>} */
const ROLES = {
  finding: ["Finding", "finding"],
  outlier: ["Outlier", "finding"],
  missing: ["Missing", "warning"],
  note: ["Note", "note"],
};

// A page that has a service behind it can turn advice into controls. A file only shows the text.
/** @type {Advice} */
const PLAIN_HOST = { prose: (text) => text, next: () => null, afterWarning: () => null, member: () => null };

/** @param {ProfileData} data @param {Views & {host?: Advice, ownCode: Child, scope: Child}} options */
export function createHeading(data, { host = PLAIN_HOST, ownCode, scope, ...views }) {
  const source = [data.started_at && format.utc(data.started_at), data.id].filter(Boolean).join(" · ");
  const sampled = new Set(data.threads.map((thread) => data.processes[thread.process].key));
  /** @param {Step & {command: string}} step */
  const next = (step) =>
    div("fp-next", host.next(step, views) ?? ["Next: ", element("code", {}, step.command)]);
  const offered = new Set();
  /** @param {Step & {command: string}} step */
  const isNew = (step) => !offered.has(step.command) && offered.add(step.command);
  /** @param {Statement} statement @param {number} index */
  const say = ({ text, source, step, member, process }, index) => [
    host.prose(text),
    " ",
    process &&
      sampled.has(process) &&
      button({ class: "fp-link", onclick: () => views.onProcess(process) }, "Show only this one"),
    member && host.member(member),
    source && element("code", { class: "fp-source" }, source),
    step && !(member && index > 0) && isNew(step) && next(step),
  ];
  // Statements come in their order, and those of one role are together.
  const roles = [...new Set(data.statements.map(({ role }) => role))];
  /** @param {string} role */
  const said = (role) => {
    const details = data.statements.filter((each) => each.role === role).map(say);
    if (role !== "answer") return notices(details, ...ROLES[role]);
    return details.map((detail) => div("fp-answer", detail));
  };
  return element(
    "header",
    { class: "fp-heading" },
    div("fp-title", element("h1", {}, data.title), element("span", {}, source)),
    scope,
    roles.map(said),
    ownCode || null,
    data.commands.map((command) => element("code", {}, command)),
    element("p", { class: "fp-muted" }, data.overview),
  );
}

/** @param {GraphData} data @param {Advice} host */
export function createWarnings({ warnings }, host = PLAIN_HOST) {
  const details = warnings.map((detail) => [host.prose(detail), host.afterWarning(detail)]);
  return warnings.length > 0 && div("fp-heading", notices(details, "Warning", "warning"));
}

/**
 * A batch can have a warning for every member, so most are folded to keep the graph on screen.
 * @param {Child[]} details
 * @param {string} label
 * @param {string} style
 */
export function notices(details, label, style) {
  /** @param {Child} detail */
  const notice = (detail) =>
    element(
      "p",
      { class: `fp-notice fp-${style}` },
      element("strong", {}, label),
      element("span", {}, detail),
    );
  const rest = details.slice(NOTICES_SHOWN);
  const more = element("summary", {}, `${rest.length} more`);
  return [
    ...details.slice(0, NOTICES_SHOWN).map(notice),
    rest.length > 0 && element("details", {}, more, rest.map(notice)),
  ];
}
