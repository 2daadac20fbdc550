// The viewer inside a page, and the ways to take what it shows elsewhere.

import { remember } from "../../lib/address.js";
import { apiUrl, get } from "../../lib/api.js";
import { element, muted } from "../../lib/dom.js";
import { action, copy } from "../../lib/feedback.js";
import { menu } from "../../lib/widgets.js";
import { kindName } from "../../lib/text.js";

const FORMATS = {
  html: "This viewer, in one file",
  svg: "A flame graph",
  speedscope: "For speedscope",
  pprof: "For go tool pprof",
  collapsed: "For flamegraph.pl",
  markdown: "For a chat or ticket",
  text: "As the terminal shows it",
  summary: "JSON",
  memray: "The raw capture",
  "memray-flamegraph": "In a new tab",
  "memray-table": "In a new tab",
};
const ALL = Object.keys(FORMATS);
export const MEMRAY_FORMATS = ALL.filter((format) => format.startsWith("memray"));
export const PROFILE_FORMATS = ALL.filter((format) => !MEMRAY_FORMATS.includes(format));
export const DIFF_FORMATS = ["html", "svg", "markdown", "text", "summary"];

/** `kept()` gives the page's own part of the address, which the viewer's state is added to. */
export function mountViewer(container, data, { state, kept, signal }) {
  const onStateChange = (chosen) => remember({ ...kept(), ...chosen });
  const mounted = FleetprofViewer.mount(
    container,
    { ...data, title: capitalised(data.title) },
    { state, onStateChange },
  );
  addEventListener("theme", () => mounted.repaint(), { signal });
  signal.addEventListener("abort", mounted.destroy);
}

/** The viewer's titles begin with a kind, as it is typed in a command. */
const capitalised = (title) => title.replace(/^\w+/, kindName);

export const copyLink = () => action({}, "Copy link", () => copy(location.href, "the link"));

export function exportMenu(path, params, formats) {
  const links = formats.map((format) => {
    const how = format.startsWith("memray-") ? { target: "_blank", rel: "noopener" } : { download: "" };
    return element(
      "a",
      { href: apiUrl(path, { ...params, format }), ...how },
      format,
      muted(FORMATS[format]),
    );
  });
  const asMarkdown = action({}, "Copy as Markdown", async () => {
    const text = await get(path, { ...params, format: "markdown" });
    await copy(`${text.trimEnd()}\n\n${location.href}\n`, "the answer and its link");
  });
  return menu("Download", [element("div", {}, links), asMarkdown]);
}
