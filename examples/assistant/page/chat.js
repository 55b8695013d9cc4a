// Shows the conversation. All that comes from the desk is added as text, never as HTML.

import { forgetPass, hasPass, request } from "./desk.js";

const LOOK_EVERY = 2000;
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

/** @param {import("./desk.js").Turn} turn */
function showTurn({ question, text, citations }) {
  const sources = citations.map(({ index, source, section, text }) =>
    element("details", "", element("summary", "", `[${index}] ${source}${section ? `: ${section}` : ""}`), text),
  );
  const asked = element("p", "question", question);
  part("turns").append(asked, element("div", "answer", text, ...sources));
  asked.scrollIntoView();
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
  conversation.turns.slice(part("turns").childElementCount / 2).forEach(showTurn);
  part("start-again").hidden = !conversation.pass;
  shown = conversation;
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
  if (fields.question) part("pending").append(element("p", "question", String(fields.question)), element("p", "answer", "Looking that up…"));
  scrollTo(0, document.body.scrollHeight);
  try {
    const conversation = await request(path, fields).finally(() => part("pending").replaceChildren());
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

/** Reads the conversation when the page opens, and again for as long as a ticket waits. */
async function look() {
  const before = shown;
  if (hasPass() && (shown === NOTHING || isWaiting())) {
    // A look that fails is tried again, and one that something newer has overtaken is dropped.
    const conversation = await request("conversation").catch(() => (hasPass() ? before : NOTHING));
    if (shown === before) show(conversation);
  }
  setTimeout(look, LOOK_EVERY);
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
  const asked = shown.turns.at(-1)?.question ?? "";
  ticketForm.subject.value ||= asked.slice(0, 120);
  ticketForm.details.value ||= asked;
  showTicketForm(true);
};
part("start-again").onclick = () => {
  if (isWaiting() && !confirm("Your ticket still waits. In a new chat you will not see how it ends. Go on?")) return;
  forgetPass();
  show(NOTHING);
  showTicketForm(false);
};
look();
