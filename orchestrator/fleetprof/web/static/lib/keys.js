// Keyboard shortcuts.

import { go } from "./address.js";
import { div } from "./dom.js";
import { dialog } from "./feedback.js";
import { facts } from "./widgets.js";

const PAGE_KEYS = { f: "./", h: "./history", r: "./rules", s: "./health" };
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
    const { key, target } = event;
    if (key === "Escape") closeMenus(null);
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    const typing = target.matches("input:not([type=checkbox], [type=radio]), textarea, select");
    const fromSearch = key === "ArrowDown" && target.matches("[data-search]");
    if (typing && !fromSearch) return;
    const search = document.querySelector("[data-search]");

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
      const rows = [...document.querySelectorAll("[data-row]:not(:disabled)")];
      rows[rows.indexOf(target) + STEPS[key]]?.focus();
    }
    previous = key;
  });
  document.addEventListener("click", (event) => closeMenus(event.target));
}

function closeMenus(clicked) {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (menu.contains(clicked)) continue;
    if (menu.contains(document.activeElement)) menu.firstChild.focus();
    menu.open = false;
  }
}
