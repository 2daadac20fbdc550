// The header above the graph: the title, the answer, and how the profile was taken. Also the warnings.

const { div, element, button } = viewer.dom;
const NOTICES_SHOWN = 5;

function createHeading(data, { onProcess, ownCode }) {
  const source = [data.started_at && viewer.format.utc(data.started_at), data.id].filter(Boolean).join(" · ");
  const sampled = new Set(data.threads.map((thread) => thread.process));
  const next = (command) => command && div("fp-next", "Next: ", element("code", {}, command));
  const outliers = data.outliers.map(({ detail, process }, index) => [
    `${detail} `,
    sampled.has(process) &&
      button({ class: "fp-link", onclick: () => onProcess(process) }, "Show only this one"),
    index === 0 && next(data.next_for_outlier),
  ]);
  const findings = data.findings.map((detail, index) => [detail, next(data.next_commands[index])]);
  const answers = [notices(findings, "Finding", "finding"), ownCode || null];
  return element(
    "header",
    { class: "fp-heading" },
    div("fp-title", element("h1", {}, data.title), element("span", {}, source)),
    data.answer_is_news && element("p", { class: "fp-answer" }, data.answer),
    notices(outliers, "Outlier", "finding"),
    notices(data.missing, "Missing", "warning"),
    ...(data.findings_lead ? answers : answers.reverse()),
    data.commands.map((command) => element("code", {}, command)),
    element("p", { class: "fp-muted" }, data.overview, !data.answer_is_news && ` ${data.answer}`),
  );
}

function createWarnings({ warnings }) {
  return warnings.length > 0 && div("fp-heading", notices(warnings, "Warning", "warning"));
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
