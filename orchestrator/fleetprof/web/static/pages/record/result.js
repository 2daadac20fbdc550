// A result in a page: the viewer, the Download menu and the Copy link button.

import { currentParams, currentPath, saveInUrl } from "../../lib/address.js";
import { apiUrl, call, get, query } from "../../lib/api.js";
import { muted } from "../../lib/controls.js";
import { action, copy, report, toast } from "../../lib/feedback.js";
import { FORMATS } from "../../lib/tables.js";
import { kindName } from "../../lib/text.js";
import { menu } from "../../lib/widgets.js";
import { element } from "../../viewer/scripts/dom.js";
import { mount } from "../../viewer/scripts/mount.js";

// The browser reads a downloaded file in the background.
const FILE_KEPT_SECONDS = 60;

/**
 * `kept()` returns the page's own URL parameters, to which the viewer's state is added.
 * @param {HTMLElement} container
 * @param {ProfileData | DiffData} data
 * @param {{state: Strings, kept(): Params, signal: AbortSignal, host?: Host}} options
 */
export function mountViewer(container, data, { state, kept, signal, host }) {
  /** @param {Strings} chosen @param {boolean} isStep */
  const onStateChange = (chosen, isStep) => saveInUrl({ ...kept(), ...chosen }, isStep);
  const path = currentPath();

  /**
   * If Back changes only the viewer's state, the result needn't be loaded again.
   * @param {Event} event
   */
  function onStep(event) {
    const params = currentParams();
    /** @param {[string, unknown]} param */
    const isSame = ([name, value]) => String(value || "") === (params[name] ?? "");
    if (currentPath() !== path || !Object.entries(kept()).every(isSame)) return;
    event.preventDefault();
    mounted.setState(params);
  }

  const mounted = mount(
    container,
    { ...data, title: capitalised(data.title) },
    { state, onStateChange, host },
  );
  addEventListener("step", onStep, { signal });
  addEventListener("theme", () => mounted.repaint(), { signal });
  signal.addEventListener("abort", mounted.destroy);
}

/**
 * The viewer's titles begin with a kind's name, such as `cpu`. This replaces it with the label.
 * @param {string} title
 */
const capitalised = (title) => title.replace(/^\w+/, kindName);

export const copyLink = () => action({}, "Copy link", () => copy(location.href, "the link"));

/**
 * Lists the formats for which `isOffered(format)` is true.
 * @param {string} path
 * @param {Params} params
 * @param {(format: (typeof FORMATS)[number]) => boolean} isOffered
 */
export function exportMenu(path, params, isOffered) {
  const links = FORMATS.filter(isOffered).map(({ name, label, attachment, media_type }) => {
    const inNewTab = attachment && media_type.startsWith("text/html");
    // memray's own files can't be narrowed.
    const asked = { ...(!attachment && params), format: name };
    const about = attachment && query(params) ? `${label}, of the whole profile` : label;
    /** @param {Event} event */
    const onclick = (event) => {
      event.preventDefault();
      download(path, asked).catch(report);
    };
    const how = inNewTab ? { target: "_blank", rel: "noopener" } : { download: "", onclick };
    return element("a", { href: apiUrl(path, asked), ...how }, name, muted(about));
  });
  const asMarkdown = action({}, "Copy as Markdown", async () => {
    /** @type {string} */
    const text = await get(path, { ...params, format: "markdown" });
    await copy(`${text.trimEnd()}\n\n${location.href}\n`, "the summary and its link");
  });
  return menu("Download", [element("div", {}, links), asMarkdown]);
}

/**
 * The page fetches it, because a browser doesn't say why its own download failed.
 * @param {string} path
 * @param {Params} params
 */
async function download(path, params) {
  toast("Preparing the download…");
  /** @type {File} */
  const file = await call("GET", path, { params, asFile: true, retry: false });
  const href = URL.createObjectURL(file);
  element("a", { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), FILE_KEPT_SECONDS * 1000);
}
