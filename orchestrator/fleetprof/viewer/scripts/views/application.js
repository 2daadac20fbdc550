// "Your code": the application's functions by total value, for the whole profile.

const { element, button, functionName } = viewer.dom;
const { format } = viewer;

/** `onSelect` takes a function's index. */
function createApplication(data, { onSelect }) {
  if (!data.application.length) return data.no_application && element("p", { class: "fp-muted" }, data.no_application);
  const row = (entry) => {
    const fn = data.functions.findIndex(({ name, file }) => name === entry.name && file === entry.file);
    const share = element("td", { class: "fp-value" }, [
      element("span", { class: "fp-number fp-muted" }, format.value(entry.value, data.unit)),
      element("span", { class: "fp-number" }, format.share(entry.share, 1)),
    ]);
    share.style.setProperty("--fp-share", entry.share);
    const name = element("td", { title: entry.file }, [
      button({ class: "fp-link" }, functionName(entry)),
      element("span", { class: "fp-where" }, format.location(entry.short_file, entry.line)),
      ` ${entry.spends_in}`,
    ]);
    return element("tr", { onclick: () => onSelect(fn) }, share, name);
  };
  const titles = ["Total", "Your code"].map((title) => element("th", { scope: "col" }, title));
  const table = element("table", { "aria-label": "Your code" }, [
    element("thead", {}, element("tr", {}, titles)),
    element("tbody", {}, data.application.map(row)),
  ]);
  return element("section", { class: "fp-card fp-functions fp-own" }, table);
}

viewer.createApplication = createApplication;
