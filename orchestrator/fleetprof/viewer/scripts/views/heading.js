// The header above the graph: the title, the answer, and how the profile was taken. Also the warnings.

const { div, element, button } = viewer.dom;
const NOTICES_SHOWN = 5;

// A page that has a service behind it can turn advice into controls. A file only shows the text.
const PLAIN_HOST = { prose: (text) => text, next: () => null, afterWarning: () => null, member: () => null };

/** `views` has `onProcess(index)`, `onFunction(name)` and `onThread(text)`, which `host.next` may use too. */
function createHeading(data, { host = PLAIN_HOST, ownCode, ...views }) {
  const source = [data.started_at && viewer.format.utc(data.started_at), data.id].filter(Boolean).join(" · ");
  const sampled = new Set(data.threads.map((thread) => thread.process));
  const next = (command) =>
    command && div("fp-next", host.next(command, views) ?? ["Next: ", element("code", {}, command)]);
  const outliers = data.outliers.map(({ detail, process, ...member }, index) => [
    `${detail} `,
    sampled.has(process) &&
      button({ class: "fp-link", onclick: () => views.onProcess(process) }, "Show only this one"),
    host.member(member),
    index === 0 && next(data.next_for_outlier),
  ]);
  const findings = data.findings.map((detail, index) => [
    host.prose(detail),
    " ",
    next(data.next_commands[index]),
  ]);
  const answers = [notices(findings, "Finding", "finding"), ownCode || null];
  return element(
    "header",
    { class: "fp-heading" },
    div("fp-title", element("h1", {}, data.title), element("span", {}, source)),
    data.answer_is_news && element("p", { class: "fp-answer" }, data.answer),
    notices(outliers, "Outlier", "finding"),
    notices(data.missing.map(host.prose), "Missing", "warning"),
    ...(data.findings_lead ? answers : answers.reverse()),
    data.commands.map((command) => element("code", {}, command)),
    element("p", { class: "fp-muted" }, data.overview, !data.answer_is_news && ` ${data.answer}`),
  );
}

function createWarnings({ warnings }, host = PLAIN_HOST) {
  const details = warnings.map((detail) => [host.prose(detail), host.afterWarning(detail)]);
  return warnings.length > 0 && div("fp-heading", notices(details, "Warning", "warning"));
}

/** A batch can have a warning for every member, so most are folded to keep the graph on screen. */
function notices(details, label, style) {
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

viewer.createWarnings = createWarnings;
viewer.notices = notices;
viewer.createHeading = createHeading;
