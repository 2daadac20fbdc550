// The frame around every page: the top bar and the theme.

import { button, div, element, fill } from "../viewer/scripts/dom.js";
import { pageUrl, reload } from "./address.js";
import { muted, prose } from "./controls.js";
import { action, toasts } from "./feedback.js";
import { showKeys } from "./keys.js";
import { signOut } from "./session.js";
import { pairs } from "./text.js";
import { menu } from "./widgets.js";

const THEME_KEY = "fleetprof.theme";
const THEMES = { "": "Follow the system", light: "Light", dark: "Dark" };
const SECTIONS = {
  "": "Fleet",
  history: "History",
  rules: "Rules",
  recorders: "Recorders",
  health: "Health",
};

const links = Object.entries(SECTIONS).map(([path, name]) =>
  element("a", { href: pageUrl(path), "data-section": path }, name),
);
const nav = element("nav", { "aria-label": "Pages", hidden: "" }, links);
const account = div("account");
const banner = element("p", { class: "banner", hidden: "" });
export const main = element("main", { class: "main", tabindex: -1 });

export function buildShell() {
  applyTheme();
  const icon = element("img", { src: "static/icon.svg", alt: "", width: 18, height: 18 });
  const brand = element(
    "a",
    { class: "brand", href: "./", "aria-label": "fleetprof" },
    icon,
    element("span", {}, "fleetprof"),
  );
  document.body.append(element("header", { class: "top" }, brand, nav, account), banner, main, toasts);
}

/** @param {string} section */
export function showSection(section) {
  for (const link of links) link.ariaCurrent = link.dataset.section === section ? "page" : null;
}

/**
 * `service` is null while nobody is signed in.
 * @param {Service | null} service
 */
export function showAccount(service) {
  nav.hidden = !service;
  banner.hidden = service?.captures_enabled ?? true;
  fill(banner, prose("New captures are switched off. An admin turns them on with `fleetprof captures on`."));
  if (!service) return fill(account);
  const { name, role, kinds, labels } = service.token;
  const limits = [...kinds, ...pairs(labels)].join(", ");
  const themes = Object.entries(THEMES).map(([theme, label]) =>
    button({ "data-theme": theme, onclick: () => chooseTheme(theme) }, label),
  );
  fill(
    account,
    menu(element("span", {}, name), [
      element("p", {}, muted(`Role: ${role}${limits && `, limited to ${limits}`}`)),
      element("div", { role: "group", "aria-label": "Theme" }, themes),
      button({ onclick: showKeys }, "Keyboard", muted("?")),
      action({}, "Sign out", () => signOut().then(reload)),
      element("p", {}, muted(`fleetprof ${service.version}`)),
    ]),
  );
  applyTheme();
}

/** @param {string} theme */
function chooseTheme(theme) {
  localStorage.setItem(THEME_KEY, theme);
  applyTheme();
  dispatchEvent(new Event("theme"));
}

function applyTheme() {
  const theme = localStorage.getItem(THEME_KEY) ?? "";
  document.documentElement.style.colorScheme = theme;
  for (const choice of account.querySelectorAll("[data-theme]"))
    choice.ariaPressed = String(choice.getAttribute("data-theme") === theme);
}
