// A result in a page: the viewer, the Download menu and the Copy link button.

import { saveInUrl } from "../../lib/address.js";
import { apiUrl, get } from "../../lib/api.js";
import { element, muted } from "../../lib/dom.js";
import { action, copy } from "../../lib/feedback.js";
import { FORMATS } from "../../lib/tables.js";
import { menu } from "../../lib/widgets.js";
import { kindName } from "../../lib/text.js";

/** `kept()` returns the page's own URL parameters, to which the viewer's state is added. */
export function mountViewer(container, data, { state, kept, signal }) {
  const onStateChange = (chosen) => saveInUrl({ ...kept(), ...chosen });
  const mounted = FleetprofViewer.mount(
    container,
    { ...data, title: capitalised(data.title) },
    { state, onStateChange },
  );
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
    const how = inNewTab ? { target: "_blank", rel: "noopener" } : { download: "" };
    return element("a", { href: apiUrl(path, { ...params, format: name }), ...how }, name, muted(label));
  });
  const asMarkdown = action({}, "Copy as Markdown", async () => {
    const text = await get(path, { ...params, format: "markdown" });
    await copy(`${text.trimEnd()}\n\n${location.href}\n`, "the summary and its link");
  });
  return menu("Download", [element("div", {}, links), asMarkdown]);
}
