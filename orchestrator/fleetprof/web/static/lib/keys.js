// Keyboard shortcuts.

import { div } from "../viewer/scripts/dom.js";
import { go } from "./address.js";
import { dialog } from "./feedback.js";
import { elementOf } from "./interaction.js";
import { facts } from "./widgets.js";

/** @type {Strings} */
const PAGE_KEYS = { f: "./", h: "./history", r: "./rules", s: "./health" };
/** @type {Record<string, number>} */
const STEPS = { j: 1, ArrowDown: 1, k: -1, ArrowUp: -1 };
const HELP = {
  "g f": "Go to the fleet",
  "g h": "Go to the history",
  "g r": "Go to the rules",
  "g s": "Go to the service's health",
  "/": "Search",
  "j  k": "Next and previous row",
  Space: "Choose the row; Shift-click chooses a range",
  Enter: "Profile the chosen processes, or open the row",
  "← ↑ ↓ →": "Move in a flame graph; Enter zooms in, Backspace out, and Esc resets",
  "?": "This list",
};

export const showKeys = () => dialog("Keyboard", div("keys", facts(HELP)));

export function listenToKeys() {
  let previous = "";
  document.addEventListener("keydown", (event) => {
    const [key, target] = [event.key, elementOf(event)];
    if (key === "Escape") closeMenus(null);
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    const typing = target.matches("input:not([type=checkbox], [type=radio]), textarea, select");
    const fromSearch = key === "ArrowDown" && target.matches("[data-search]");
    if (typing && !fromSearch) return;
    const search = /** @type {HTMLElement} */ (document.querySelector("[data-search]"));

    if (previous === "g" && Object.hasOwn(PAGE_KEYS, key)) go(PAGE_KEYS[key]);
    else if (key === "?") showKeys();
    else if (key === "/" && search) {
      event.preventDefault();
      search.focus();
    } else if (
      Object.hasOwn(STEPS, key) &&
      (key.length === 1 || fromSearch || target.matches("[data-row]"))
    ) {
      event.preventDefault();
      const rows = /** @type {HTMLElement[]} */ ([...document.querySelectorAll("[data-row]:not(:disabled)")]);
      rows[rows.indexOf(target) + STEPS[key]]?.focus();
    }
    previous = key;
  });
  document.addEventListener("click", (event) => closeMenus(elementOf(event)));
}

/** @param {Node | null} clicked */
function closeMenus(clicked) {
  for (const menu of document.querySelectorAll("details")) {
    if (!menu.matches(".menu[open]") || menu.contains(clicked)) continue;
    if (menu.contains(document.activeElement)) menu.querySelector("summary")?.focus();
    menu.open = false;
  }
}
