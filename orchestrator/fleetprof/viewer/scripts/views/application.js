// The tables of the answer: "Your code" by total value, or a census's holders and types.

const { element, button, functionName } = viewer.dom;
const { format } = viewer;

/** `onSelect` takes a row, which has a function's name, file and line. */
function createApplication(data, { onSelect }) {
  const entries = data.application;
  if (!entries.length) return null;
  const row = (entry) => {
    const name = element("td", { title: entry.file }, [
      button({ class: "fp-link" }, functionName(entry)),
      element("span", { class: "fp-where" }, format.location(entry.short_file, entry.line)),
      ` ${entry.note}`,
    ]);
    return element("tr", { onclick: () => onSelect(entry) }, shareCell(entry, data.unit), name);
  };
  return card(viewer.wordsFor(data).own, entries.map(row));
}

function createTypes({ types, unit }) {
  const name = (type) => element("td", {}, `${type.name} `, element("span", { class: "fp-muted" }, type.note));
  const rows = types.map((type) => element("tr", { class: "fp-plain" }, shareCell(type, unit), name(type)));
  return rows.length > 0 && card("Types", rows);
}

function shareCell({ value, share }, unit) {
  const cell = element("td", { class: "fp-value" }, [
    element("span", { class: "fp-number fp-muted" }, format.value(value, unit)),
    element("span", { class: "fp-number" }, format.share(share, 1)),
  ]);
  cell.style.setProperty("--fp-share", share);
  return cell;
}

function card(label, rows) {
  const titles = ["Total", label].map((title) => element("th", { scope: "col" }, title));
  const table = element("table", { "aria-label": label }, [
    element("thead", {}, element("tr", {}, titles)),
    element("tbody", {}, rows),
  ]);
  return element("section", { class: "fp-card fp-functions fp-own" }, table);
}

viewer.createApplication = createApplication;
viewer.createTypes = createTypes;
