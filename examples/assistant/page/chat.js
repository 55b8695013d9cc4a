// Shows the conversation. All that comes from the desk is added as text, never as HTML.

import { forgetPass, hasPass, request } from "./desk.js";

const [LOOK_FOR_REPLY, LOOK_FOR_TICKET] = [300, 2000];
/** @type {Record<string, string>} */
const ENDINGS = {
  waiting: "It waits for a support lead. You can close this page, and come back to see how it ended.",
  opened: "A lead approved it, and it is now open. We will write to you.",
  denied: "A lead declined it.",
  unanswered: "No lead answered in time, so it was not opened. You may send it again.",
  failed: "It could not be opened. You may send it again.",
};

const part = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const [askForm, ticketForm] = /** @type {HTMLFormElement[]} */ ([part("ask"), part("ticket")]);
/** @type {import("./desk.js").Conversation} */
const NOTHING = { pass: "", turns: [], tickets: [] };
let shown = NOTHING;
let nextLook = 0;

/**
 * @param {string} tag
 * @param {string} className
 * @param {...(string | Node)} children
 */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/**
 * Shows code and bold type, which models write even when asked not to.
 * @param {string} text
 */
function styled(text) {
  // The desk fences a whole reply that has HTML in it, for clients that render Markdown.
  const parts = text.replace(/^(`{4,})\n(.*)\n\1$/s, "$2").split(/```\w*\n(.*?)\n```|`([^`\n]+)`|\B\*\*(\S[^\n]*?)\*\*\B/s);
  return parts.map((words = "", at) => (words && at % 4 ? element(at % 4 === 3 ? "strong" : "code", "", words) : words));
}

/** @param {import("./desk.js").Turn} turn */
function bubbles({ question, text, citations }) {
  const sources = citations.map(({ index, source, section, text }) =>
    element("details", "", element("summary", "", `[${index}] ${source}${section ? `: ${section}` : ""}`), ...styled(text)),
  );
  return [element("p", "question", question), element("div", "answer", ...styled(text ?? "Looking that up…"), ...sources)];
}

/** @param {import("./desk.js").Ticket} ticket */
const ticketCard = ({ number, subject, state, reason }) =>
  element("p", `ticket ${state}`, element("strong", "", `Ticket ${number}: ${subject}`), `\n${ENDINGS[state]}`, reason ? `\nThe reason: ${reason}` : "");

/**
 * Changes only what is new, so that an open source stays open and a screen reader repeats nothing.
 * @param {import("./desk.js").Conversation} conversation
 */
function show(conversation) {
  if (conversation.pass !== shown.pass) part("turns").replaceChildren();
  if (JSON.stringify(conversation.tickets) !== JSON.stringify(shown.tickets)) {
    part("tickets").replaceChildren(...conversation.tickets.map(ticketCard));
    scrollTo(0, document.body.scrollHeight);
  }
  if (JSON.stringify(conversation.turns) !== JSON.stringify(shown.turns)) {
    part("pending").replaceChildren();
    for (const turn of conversation.turns.slice(part("turns").childElementCount / 2)) {
      const [asked, answered] = bubbles(turn);
      part(turn.text === null || part("pending").hasChildNodes() ? "pending" : "turns").append(asked, answered);
      asked.scrollIntoView();
    }
  }
  part("start-again").hidden = !conversation.pass;
  shown = conversation;
  clearTimeout(nextLook);
  if (conversation.turns.some(({ text }) => text === null)) nextLook = window.setTimeout(look, LOOK_FOR_REPLY);
  else if (isWaiting()) nextLook = window.setTimeout(look, LOOK_FOR_TICKET);
}

/**
 * What the visitor typed stays in the form until the desk has taken it.
 * @param {HTMLFormElement} form
 * @param {string} path
 */
async function send(form, path) {
  const fields = Object.fromEntries(new FormData(form));
  const buttons = document.querySelectorAll("button");
  buttons.forEach((button) => (button.disabled = true));
  part("problem").textContent = "";
  try {
    const conversation = await request(path, fields);
    // The visitor may have begun the next question meanwhile.
    if (!fields.question || fields.question === form.question.value) form.reset();
    show(conversation);
  } catch (error) {
    part("problem").textContent = /** @type {Error} */ (error).message;
  }
  buttons.forEach((button) => (button.disabled = false));
}

/** @param {boolean} isWanted */
function showTicketForm(isWanted) {
  [ticketForm.hidden, askForm.hidden] = [!isWanted, isWanted];
  part("problem").textContent = "";
  (isWanted ? ticketForm.subject : askForm.question).focus();
}

const isWaiting = () => shown.tickets.some(({ state }) => state === "waiting");

/** Reads the conversation when the page opens, and again for as long as a reply or a ticket is awaited. */
async function look() {
  if (!hasPass()) return;
  const before = shown;
  try {
    const conversation = await request("conversation");
    // Something newer may have overtaken this look.
    if (shown === before) show(conversation);
  } catch {
    if (shown !== before) return;
    if (hasPass()) nextLook = window.setTimeout(look, LOOK_FOR_TICKET);
    else {
      show(NOTHING);
      part("problem").textContent = "Your earlier chat has ended. Any ticket that you sent is kept, but this page can no longer show it.";
    }
  }
}

for (const [form, path] of /** @type {const} */ ([[askForm, "conversation/questions"], [ticketForm, "conversation/tickets"]])) {
  form.onsubmit = (event) => {
    event.preventDefault();
    send(form, path);
  };
}
ticketForm.onreset = () => showTicketForm(false);
part("write-ticket").onclick = () => {
  // Only the visitor's own words are offered, never the model's.
  const asked = [...shown.turns.map(({ question }) => question), askForm.question.value];
  ticketForm.subject.value ||= asked[0].slice(0, 120);
  ticketForm.details.value ||= asked.join("\n").trim().slice(-2000);
  showTicketForm(true);
};
part("start-again").onclick = () => {
  if (isWaiting() && !confirm("Your ticket still waits. In a new chat you will not see how it ends. Go on?")) return;
  forgetPass();
  show(NOTHING);
  showTicketForm(false);
};
look();
