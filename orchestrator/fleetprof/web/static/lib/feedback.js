// Telling the user: problems, notices, empty states, toasts and dialogs.

import { Problem, sleep } from "./api.js";
import { button, element, fill, prose } from "./dom.js";
import { printable } from "./text.js";

const TOAST_SECONDS = 4;
export const toasts = element("div", { class: "toasts", role: "status" });

export function problemBox({ code, detail, remedy }, severity = "error") {
  return element(
    "div",
    { class: `problem ${severity}`, role: severity === "error" && "alert" },
    element("p", {}, element("strong", {}, prose(printable(detail)))),
    remedy ? element("p", {}, prose(printable(remedy))) : null,
    element("p", { class: "fp-where" }, code),
  );
}

/** Anything with a `detail`, in the viewer's style. */
export function warnings(list) {
  const details = list.map(({ detail }) => prose(printable(detail)));
  return element(
    "div",
    { class: "fp-heading notices" },
    FleetprofViewer.notices(details, "Warning", "warning"),
  );
}

export function emptyState(title, ...advice) {
  const lines = advice.filter(Boolean).map((line) => element("p", {}, line));
  return element("div", { class: "empty" }, element("h2", {}, title), lines);
}

export const loading = (text) => element("p", { class: "loading", role: "status" }, text);

export function toast(text) {
  const note = element("p", {}, text);
  fill(toasts, note);
  setTimeout(() => note.remove(), TOAST_SECONDS * 1000);
}

/** Resolves, when it closes, to the value of the button that closed it. */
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

export async function confirmed(title, consequence, verb) {
  const buttons = [
    element("button", {}, "Go back"),
    element("button", { value: "yes", class: "danger" }, verb),
  ];
  return (await dialog(title, element("p", {}, consequence), buttons)) === "yes";
}

/** Shows a Problem with `show`. Leaving the page and losing the session are not the caller's to handle. */
export function report(error, show = (box) => dialog("That didn't work", box)) {
  if (error.name === "AbortError") return;
  if (!(error instanceof Problem)) throw error;
  if (error.code === "unauthorized") dispatchEvent(new CustomEvent("signed-out", { detail: error }));
  else show(problemBox(error));
}

/** A button that ignores clicks while its work is under way, and reports that work's failure. */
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

export async function copy(text, what) {
  try {
    await navigator.clipboard.writeText(text);
    toast(`Copied ${what}.`);
  } catch {
    // Browsers have no clipboard for plain HTTP.
    const area = element("textarea", { class: "input", rows: 8, readonly: "", "aria-label": what }, text);
    dialog(`Copy ${what}`, area);
    area.select();
  }
}

/**
 * Runs `work` every `seconds()` while the tab is in sight, until `signal` aborts.
 * Stale figures must not pass for fresh ones, so a failure stays in `trouble` until the next success.
 */
export async function keepFresh({ seconds, signal, trouble }, work) {
  while (!signal.aborted) {
    try {
      await sleep(seconds(), signal);
      if (document.hidden) {
        await new Promise((shown) =>
          document.addEventListener("visibilitychange", shown, { once: true, signal }),
        );
      }
      await work();
      fill(trouble);
    } catch (error) {
      const stale = { detail: `This is out of date. ${error.detail} It is being tried again.` };
      report(error, () => fill(trouble, warnings([stale])));
    }
  }
}
