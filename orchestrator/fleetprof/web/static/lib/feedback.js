// Feedback to the user: problems, notices, empty states, toasts and dialogs.

import { button, div, element, fill } from "../viewer/scripts/dom.js";
import { notices } from "../viewer/scripts/views/heading.js";
import { Problem, sleep } from "./api.js";
import { prose } from "./controls.js";
import { printable } from "./text.js";

const TOAST_SECONDS = 4;
export const toasts = element("div", { class: "toasts", role: "status" });

// Advice that only helps someone who calls the API.
const API_ADVICE = /Correct the request\. \S+openapi\.json.*/;

/** @param {{code: string, detail: string, remedy?: string}} problem */
export function problemBox({ code, detail, remedy: fullRemedy }, severity = "error") {
  const remedy = fullRemedy?.replace(API_ADVICE, "").replace("or replace that ", "or edit that ");
  return element(
    "div",
    { class: `problem ${severity}`, role: severity === "error" && "alert" },
    element("p", {}, element("strong", {}, prose(printable(detail)))),
    remedy ? element("p", {}, prose(printable(remedy))) : null,
    element("p", { class: "fp-where" }, code),
  );
}

/**
 * Shows objects that have a `detail`, in the style of the viewer's warnings.
 * @param {{detail: string}[]} list
 */
export function warnings(list) {
  const details = list.map(({ detail }) => prose(printable(detail)));
  return div("fp-heading notices", notices(details, "Warning", "warning"));
}

/** @param {string} title @param {...Child} advice */
export function emptyState(title, ...advice) {
  const lines = advice.filter(Boolean).map((line) => element("p", {}, line));
  return div("empty", element("h2", {}, title), lines);
}

/** @param {string} text */
export const loading = (text) => element("p", { class: "loading", role: "status" }, text);

/** @param {string} text */
export function toast(text) {
  const note = element("p", {}, text);
  fill(toasts, note);
  setTimeout(() => note.remove(), TOAST_SECONDS * 1000);
}

/**
 * Resolves, when it closes, to the value of the button that closed it.
 * @param {string} title
 * @param {Child} content
 * @param {HTMLElement[]} buttons
 * @returns {Promise<string>}
 */
export function dialog(title, content, buttons = [element("button", {}, "Close")]) {
  const form = element("form", { method: "dialog", class: "actions" }, buttons);
  const node = element(
    "dialog",
    { class: "dialog", "aria-label": title },
    element("h2", {}, title),
    content,
    form,
  );
  document.body.append(node);
  node.showModal();
  return new Promise((resolve) => {
    node.addEventListener("close", () => {
      node.remove();
      resolve(node.returnValue);
    });
  });
}

/** @param {string} title @param {string} consequence @param {string} verb */
export async function confirmed(title, consequence, verb) {
  const buttons = [
    element("button", {}, "Go back"),
    element("button", { value: "yes", class: "danger" }, verb),
  ];
  return (await dialog(title, element("p", {}, consequence), buttons)) === "yes";
}

/**
 * Shows a Problem with `show`. An aborted request is ignored. An ended session opens the sign-in form.
 * @param {Error} error
 * @param {(box: HTMLElement) => unknown} show
 */
export function report(error, show = (box) => dialog("The request failed", box)) {
  if (error.name === "AbortError") return;
  if (!(error instanceof Problem)) throw error;
  if (error.code === "unauthorized") dispatchEvent(new CustomEvent("signed-out", { detail: error }));
  else show(problemBox(error));
}

/**
 * A button that ignores clicks while `work` runs, and reports its failure.
 * @param {Attributes} attributes
 * @param {Child} label
 * @param {(button: HTMLButtonElement) => Promise<unknown>} work
 */
export function action(attributes, label, work) {
  async function onclick() {
    if (node.ariaBusy) return;
    node.ariaBusy = "true";
    await work(node).catch(report);
    node.ariaBusy = null;
  }
  const node = button({ ...attributes, onclick }, label);
  return node;
}

/** @param {string} text @param {string} what */
export async function copy(text, what) {
  try {
    await navigator.clipboard.writeText(text);
    toast(`Copied ${what}.`);
  } catch {
    // Browsers don't offer the clipboard API on plain HTTP.
    const area = element("textarea", { class: "input", rows: 8, readonly: "", "aria-label": what }, text);
    dialog(`Copy ${what}`, area);
    area.select();
  }
}

/**
 * Runs `work` every `seconds()` while the tab is visible, until `signal` aborts.
 * After a failure, `errorSlot` says that the page is out of date, until the next success, and `onStale` runs.
 * @param {{seconds(): number, signal: AbortSignal, errorSlot: HTMLElement, onStale?(): void}} options
 * @param {() => unknown} work
 */
export async function poll({ seconds, signal, errorSlot, onStale }, work) {
  while (!signal.aborted) {
    try {
      await sleep(seconds(), signal);
      if (document.hidden) {
        await new Promise((shown) =>
          document.addEventListener("visibilitychange", shown, { once: true, signal }),
        );
      }
      await work();
      fill(errorSlot);
    } catch (error) {
      const stale = { detail: `This page is out of date. ${error.detail} Retrying…` };
      report(error, () => fill(errorSlot, warnings([stale])));
      onStale?.();
    }
  }
}
