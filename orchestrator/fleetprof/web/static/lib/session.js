// Signing in and out, and what the signed-in token may do. api/auth/sessions.py explains the key.

import { call, get, SESSION_KEY } from "./api.js";

export const hasSession = () => localStorage.getItem(SESSION_KEY) !== null;
export const forgetSession = () => localStorage.removeItem(SESSION_KEY);

/**
 * `scheme` is Bearer for a token, or Link for a link's code.
 * @param {string} scheme
 * @param {string} secret
 */
export async function signIn(scheme, secret) {
  // A header can hold only printable ASCII. Any other text can't be a valid secret.
  const sendable = /^[!-~]+$/.test(secret) ? secret : "unknown";
  /** @type {api.NewSession} */
  const { key } = await call("POST", "session", { headers: { Authorization: `${scheme} ${sendable}` } });
  localStorage.setItem(SESSION_KEY, key);
}

export async function signOut() {
  await call("DELETE", "session");
  forgetSession();
}

/** Removes a sign-in link's code from the URL and returns it, so that the URL is safe to share. */
export function takeLinkCode() {
  const code = new URLSearchParams(location.hash.slice(1)).get("sign-in");
  if (code !== null) history.replaceState(null, "", location.href.split("#")[0]);
  return code;
}

/** @param {AbortSignal} signal */
export async function describeService(signal) {
  const service = await get("service", {}, signal);
  const { role, kinds } = service.token;
  const mayManage = role === "profile" || role === "admin";
  return {
    ...service,
    isAdmin: role === "admin",
    mayManage,
    mayCapture: mayManage && service.captures_enabled,
    /** @param {string} kind */
    allowsKind: (kind) => !kinds.length || kinds.includes(kind),
  };
}
