// The sign-in form. The URL doesn't change, so a shared link opens its page after signing in.

import { reload } from "../lib/address.js";
import { Problem } from "../lib/api.js";
import { field, input, prose, slot } from "../lib/controls.js";
import { problemBox } from "../lib/feedback.js";
import { signIn } from "../lib/session.js";
import { element, fill } from "../viewer/scripts/dom.js";

/** @param {Pick<Page, "root" | "setTitle">} page @param {Problem} [problem] */
export function showSignIn({ root, setTitle }, problem) {
  const token = input({ type: "password", name: "token", required: "", autocomplete: "current-password" });
  const errorSlot = slot(problem && problemBox(problem, "warning"));

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await signIn("Bearer", token.value.trim());
      reload();
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      // The service's remedy is written for scripts, so it is not shown.
      fill(errorSlot, problemBox(error.code === "unauthorized" ? { ...error, remedy: "" } : error));
      token.select();
    }
  }

  setTitle("Sign in");
  fill(
    root,
    element(
      "form",
      { class: "fp-card sign-in", onsubmit },
      element("h1", {}, "Sign in"),
      errorSlot,
      element("p", {}, prose("Run `fleetprof open` for a link that signs you in, or paste a token.")),
      field("Token", token),
      element("button", { class: "primary" }, "Sign in"),
      element("p", { class: "fp-muted" }, prose("An admin creates tokens with `fleetprof tokens create`.")),
    ),
  );
  token.focus();
}
