// The router: checks the session, then shows the page for the URL.

import { currentParams, currentPath, go, pathOf, reload, saveScroll } from "./lib/address.js";
import { Problem, SESSION_KEY } from "./lib/api.js";
import { link } from "./lib/controls.js";
import { emptyState, loading, report } from "./lib/feedback.js";
import { elementOf } from "./lib/interaction.js";
import { listenToKeys } from "./lib/keys.js";
import { describeService, forgetSession, hasSession, signIn, takeLinkCode } from "./lib/session.js";
import { buildShell, main, showAccount, showSection } from "./lib/shell.js";
import { actions } from "./lib/widgets.js";
import { showDiff } from "./pages/diff.js";
import { showFleet } from "./pages/fleet.js";
import { showHealth } from "./pages/health.js";
import { showHistory } from "./pages/history.js";
import { showRecord } from "./pages/record.js";
import { showRecorders } from "./pages/recorders.js";
import { showRules } from "./pages/rules.js";
import { showSignIn } from "./pages/sign-in.js";
import { button, div, fill } from "./viewer/scripts/dom.js";

// web/routes.py has the same list.
const PAGES = [
  { pattern: /^$/, section: "", show: showFleet },
  { pattern: /^history$/, section: "history", show: showHistory },
  { pattern: /^diff$/, section: "history", show: showDiff },
  { pattern: /^rules$/, section: "rules", show: showRules },
  { pattern: /^recorders$/, section: "recorders", show: showRecorders },
  { pattern: /^health$/, section: "health", show: showHealth },
  { pattern: /^(profiles|batches)\/[^/]+$/, section: "history", show: showRecord },
];
/** @param {string | null} path */
const pageAt = (path) => (path === null ? undefined : PAGES.find(({ pattern }) => pattern.test(path)));

let pageAbort = new AbortController();

/** Aborts the previous page's work. Anything that it still draws goes to a detached element. */
function newPage() {
  pageAbort.abort();
  pageAbort = new AbortController();
  const { signal } = pageAbort;
  const root = div("page", loading("Loading…"));
  for (const open of document.querySelectorAll("dialog")) open.close();
  fill(main, root);
  /** @param {string} title */
  const setTitle = (title) => {
    if (!signal.aborted) document.title = `${title} · fleetprof`;
  };
  return { root, signal, setTitle, path: currentPath(), params: currentParams() };
}

async function route() {
  const code = takeLinkCode();
  const page = newPage();
  const scrolledTo = history.state?.scrollY;
  try {
    if (code !== null) await signIn("Link", code).catch(unlessSignedIn);
    if (!hasSession()) return askToSignIn();
    // The API serves this document only at the paths in `PAGES`.
    const { section, show } = /** @type {(typeof PAGES)[number]} */ (pageAt(page.path));
    const service = await describeService(page.signal);
    showAccount(service);
    showSection(section);
    await show({ ...page, service });
    if (scrolledTo && !page.signal.aborted) scrollTo(0, scrolledTo);
  } catch (error) {
    const nextSteps = actions(button({ onclick: reload }, "Try again"), link("./history", "See the history"));
    report(error, (box) => fill(page.root, box, nextSteps));
  }
}

/**
 * A used sign-in link is not an error if this browser is already signed in.
 * @param {unknown} error
 */
function unlessSignedIn(error) {
  if (!(error instanceof Problem && hasSession())) throw error;
}

/** @param {Problem} [problem] */
function askToSignIn(problem) {
  forgetSession();
  showAccount(null);
  showSignIn(newPage(), problem);
}

/** @param {MouseEvent} event */
function followLink(event) {
  const anchor = elementOf(event).closest("a");
  if (!anchor?.href || event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)
    return;
  if (!pageAt(pathOf(new URL(anchor.href)))) return;
  event.preventDefault();
  go(anchor.href);
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function start() {
  buildShell();
  listenToKeys();
  document.addEventListener("click", followLink);
  // A page is empty until its data arrives, so the browser can't restore the position itself.
  history.scrollRestoration = "manual";
  addEventListener("scrollend", saveScroll);
  addEventListener("popstate", (event) => {
    // After Back or Forward, the page may cancel this event and show the new address by itself.
    if (!event.isTrusted || dispatchEvent(new Event("step", { cancelable: true }))) route();
  });
  addEventListener("signed-out", (event) => askToSignIn(/** @type {CustomEvent<Problem>} */ (event).detail));
  // Another tab has signed in or out.
  addEventListener("storage", (event) => event.key === SESSION_KEY && route());
  route();
}

try {
  start();
} catch (error) {
  if (error.name !== "SecurityError") throw error;
  fill(document.body, emptyState("This browser blocks the site's data", "Allow cookies for it, to sign in."));
}
