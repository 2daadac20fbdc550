// What comes before the graph: the title, how the profile was taken, its findings and its warnings.
(function (viewer) {
  "use strict";

  const { element } = viewer.dom;
  const NOTICES_SHOWN = 5;

  function createHeading(data) {
    const started = data.started_at && `${new Date(data.started_at).toISOString().slice(0, 19)} UTC`;
    const source = [started?.replace("T", " "), data.id].filter(Boolean).join(" · ");
    return element(
      "header",
      { class: "fp-heading" },
      element("div", { class: "fp-title" }, element("h1", {}, data.title), element("span", {}, source)),
      data.commands.map((command) => element("code", {}, command)),
      element("p", { class: "fp-muted" }, data.overview),
      notices(data.findings, "Finding"),
      notices(data.warnings, "Warning"),
    );
  }

  /** A batch can have a warning for every member, which must not push the graph out of sight. */
  function notices(details, label) {
    const noun = label.toLowerCase();
    const notice = (detail) =>
      element(
        "p",
        { class: `fp-notice fp-${noun}` },
        element("strong", {}, label),
        element("span", {}, detail),
      );
    const rest = details.slice(NOTICES_SHOWN);
    const more = element("summary", {}, viewer.format.plural(rest.length, `more ${noun}`));
    return [
      ...details.slice(0, NOTICES_SHOWN).map(notice),
      rest.length > 0 && element("details", {}, more, rest.map(notice)),
    ];
  }

  viewer.createHeading = createHeading;
})(globalThis.FleetprofViewer);
