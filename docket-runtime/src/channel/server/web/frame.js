// What is around every screen: the navigation, the state of the connection, and who is signed in.

import { href, place } from "./core/address.js";
import { connection, now } from "./core/connection.js";
import { send } from "./core/http.js";
import { endSession, session } from "./core/session.js";
import { h } from "./core/view.js";
import { duration } from "./parts/format.js";
import { icon } from "./parts/icons.js";

/** @type {[string, string, Parameters<typeof icon>[0]][]} */
const SECTIONS = [["", "Needs you", "needs"], ["runs", "Runs", "runs"], ["tasks", "Tasks", "tasks"], ["fleet", "Fleet", "fleet"], ["log", "Log", "log"]];
const STATES = { connecting: "Connecting…", live: "Live", reconnecting: "Reconnecting…", silent: "Not answering" };

const brand = () => h("p.brand", h("span.logo", icon("check")), "docket");

/** @param {number} waiting */
function navigation(waiting) {
  const current = SECTIONS.find(([name]) => name === place.path[0])?.[0] ?? "";
  return h("nav", { "aria-label": "Screens" }, SECTIONS.map(([name, label, drawing]) =>
    h("a", { href: href(name ? [name] : []), "aria-current": name === current ? "page" : undefined },
      icon(drawing), h("span", label), !name && waiting > 0 && h("span.count", waiting))));
}

/** This browser forgets the token even if the server cannot be told. */
const signOut = () =>
  send("DELETE", "session", { limitMs: 5000 }).then(
    () => endSession("You have signed out."),
    () => endSession("This browser has forgotten your sign-in, but the server could not be told. It stays valid there until it expires or is revoked."),
  );

function outage() {
  const { state, heardAt } = connection;
  if (state === "live" || state === "connecting") return undefined;
  const cause = state === "silent" ? "The server is not answering." : "The server cannot be reached.";
  return h("p.outage", cause, heardAt > 0 && ` What you see is ${duration(now() - heardAt)} old.`, " Trying again…");
}

/**
 * @param {import("./core/view.js").Child} screen
 * @param {number} waiting how many things need a person
 */
export const frame = (screen, waiting) =>
  h("div.frame",
    h("header",
      h("button.skip", { type: "button", onclick: () => /** @type {HTMLElement | null} */ (document.querySelector("main h1"))?.focus() }, "Skip to the content"),
      brand(),
      navigation(waiting),
      h("p.connection", { role: "status", class: connection.state }, STATES[connection.state]),
      h("div.person",
        h("span.name", session.name, !session.mayAct && ` (${session.scope})`),
        h("button.quiet", { type: "button", onclick: signOut }, "Sign out"))),
    h("main", screen, outage()));

/** Stands in for the frame until someone is signed in. */
export function doorstep() {
  if (!session.hasEnded) return h("main.doorstep", brand(), h("p.faint", "Signing in…"), outage());
  return h("main.doorstep",
    brand(),
    h("h1", { tabindex: -1 }, "Sign in"),
    session.notice && h("p.notice.held", { role: "alert" }, session.notice),
    h("p", "Open the one-time link that ", h("code", "docket serve"), " printed, or make a new one:"),
    h("pre.code", `docket token link ${session.name || "NAME"} --url ${location.origin}${location.pathname.replace(/\/$/, "")}`));
}
