// A result in a page: the viewer, the Download menu and the Copy link button.

import { currentParams, currentPath, saveInUrl } from "../../lib/address.js";
import { apiUrl, call, get, query } from "../../lib/api.js";
import { element, muted } from "../../lib/dom.js";
import { action, copy, report, toast } from "../../lib/feedback.js";
import { FORMATS } from "../../lib/tables.js";
import { menu } from "../../lib/widgets.js";
import { kindName } from "../../lib/text.js";

// The browser reads a downloaded file in the background.
const FILE_KEPT_SECONDS = 60;

/** `kept()` returns the page's own URL parameters, to which the viewer's state is added. */
export function mountViewer(container, data, { state, kept, signal, host }) {
  const onStateChange = (chosen, isStep) => saveInUrl({ ...kept(), ...chosen }, isStep);
  const path = currentPath();

  /** If Back changes only the viewer's state, the result needn't be loaded again. */
  function onStep(event) {
    const params = currentParams();
    const isSame = ([name, value]) => String(value || "") === (params[name] ?? "");
    if (currentPath() !== path || !Object.entries(kept()).every(isSame)) return;
    event.preventDefault();
    mounted.setState(params);
  }

  const mounted = FleetprofViewer.mount(
    container,
    { ...data, title: capitalised(data.title) },
    { state, onStateChange, host },
  );
  addEventListener("step", onStep, { signal });
  addEventListener("theme", () => mounted.repaint(), { signal });
  signal.addEventListener("abort", mounted.destroy);
}

/** The viewer's titles begin with a kind's name, such as `cpu`. This replaces it with the label. */
const capitalised = (title) => title.replace(/^\w+/, kindName);

export const copyLink = () => action({}, "Copy link", () => copy(location.href, "the link"));

/** Lists the formats for which `isOffered(format)` is true. */
export function exportMenu(path, params, isOffered) {
  const links = FORMATS.filter(isOffered).map(({ name, label, attachment, media_type }) => {
    const inNewTab = attachment && media_type.startsWith("text/html");
    // memray's own files can't be narrowed.
    const asked = { ...(!attachment && params), format: name };
    const about = attachment && query(params) ? `${label}, of the whole profile` : label;
    const onclick = (event) => {
      event.preventDefault();
      download(path, asked).catch(report);
    };
    const how = inNewTab ? { target: "_blank", rel: "noopener" } : { download: "", onclick };
    return element("a", { href: apiUrl(path, asked), ...how }, name, muted(about));
  });
  const asMarkdown = action({}, "Copy as Markdown", async () => {
    const text = await get(path, { ...params, format: "markdown" });
    await copy(`${text.trimEnd()}\n\n${location.href}\n`, "the summary and its link");
  });
  return menu("Download", [element("div", {}, links), asMarkdown]);
}

/** The page fetches it, because a browser says nothing of why its own download failed. */
async function download(path, params) {
  toast("Preparing the download…");
  const file = await call("GET", path, { params, asFile: true, retry: false });
  const href = URL.createObjectURL(file);
  element("a", { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), FILE_KEPT_SECONDS * 1000);
}
