// The form for a token. The address stays as it is, so that a pasted link leads on to its page.

import { reload } from "../lib/address.js";
import { Problem } from "../lib/api.js";
import { element, field, fill, input, prose } from "../lib/dom.js";
import { problemBox } from "../lib/feedback.js";
import { signIn } from "../lib/session.js";

export function showSignIn({ root, setTitle }, problem) {
  const token = input({ type: "password", name: "token", required: "", autocomplete: "current-password" });
  const trouble = element("div", { class: "slot" }, problem && problemBox(problem, "warning"));

  async function onsubmit(event) {
    event.preventDefault();
    try {
      await signIn("Bearer", token.value.trim());
      reload();
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      // The service's remedy is for scripts.
      fill(trouble, problemBox(error.code === "unauthorized" ? { ...error, remedy: "" } : error));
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
      trouble,
      element("p", {}, prose("Run `fleetprof open` for a link that signs you in, or paste a token.")),
      field("Token", token),
      element("button", { class: "primary" }, "Sign in"),
      element("p", { class: "fp-muted" }, prose("An admin makes tokens with `fleetprof tokens create`.")),
    ),
  );
  token.focus();
}
