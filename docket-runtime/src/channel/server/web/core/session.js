// Who is signed in. A tab keeps its own token in `sessionStorage`, so a reload never makes it another person.
// `localStorage` holds the latest sign-in, for new tabs.

import { redraw } from "./view.js";

export const session = {
  token: sessionStorage.getItem("token") ?? localStorage.getItem("token") ?? "",
  /** As the log will have it. Empty until the server has said. */
  name: "",
  scope: "",
  /** Whether this person may answer and give orders. */
  mayAct: false,
  hasEnded: false,
  /** Why signing in failed, or why the session ended. */
  notice: "",
};

/** @param {string} token */
export function keepToken(token) {
  session.token = token;
  localStorage.setItem("token", token);
}

/** @param {{name: string, scope: string}} holder */
export function beginSession({ name, scope }) {
  sessionStorage.setItem("token", session.token);
  Object.assign(session, { name, scope, mayAct: scope === "approver" });
  redraw();
}

/**
 * Leaves another tab's newer session alone. The empty token keeps this tab from taking that session over.
 * @param {string} notice
 */
export function endSession(notice) {
  if (session.hasEnded) return;
  if (session.token) sessionStorage.setItem("token", "");
  if (localStorage.getItem("token") === session.token) localStorage.removeItem("token");
  Object.assign(session, { token: "", mayAct: false, hasEnded: true, notice });
  redraw();
}
