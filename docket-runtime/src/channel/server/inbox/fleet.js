// The swarm: signals, the board, track records, spend, and one task's timeline.

import { byId, element, messageOf, send, session } from "./inbox.js";

/**
 * @typedef {{total: number | null, measured: number, unmeasured: number}} Sum
 * @typedef {{input: number | null, output: number | null, cache_write: number | null}} Usage
 * @typedef {{number: number, attempt: number, role: string, worker: string, family: string | null, gated_by: string | null,
 *   execution: string, outcome: string | null, usage: Usage | null}} Run
 * @typedef {{id: string, title: string, body: string, stage: string, status: string, role: string | null, reason?: string,
 *   rejection?: string, terms: {people?: boolean}, runs: Run[]}} Task
 * @typedef {{id: string, task: string | null, summary: string, evidence: string[], actions: string[]}} Signal
 * @typedef {{family: string, role: string, runs: number, delivered: number, dropped: number, accepted: number, rejected: number,
 *   tokens: Sum, micro_usd: Sum, revoked: "for_good" | {until: string} | null, gated_by: string[]}} TrackRecord
 */

/** docket sees only the calls that such a program chooses to bring. */
const MARKED = ["sandbox only", "unconfined"];
/** After the page has changed, a press may have been meant for what was there before. */
const STEADY_MS = 700;

let drawn = "";
let drawnAt = 0;
/** @type {string | undefined} */
let openTask;

/**
 * @param {string} verb
 * @param {object} fields
 */
async function act(verb, fields) {
  const reply = await (await send(`board/${verb}`, { method: "POST", body: JSON.stringify(fields) })).json();
  if (reply.code !== "ok") throw new Error(reply.reason ?? reply.code);
  return reply;
}

/**
 * A button for approvers only.
 * @param {string} label
 * @param {() => Promise<unknown>} work
 */
function order(label, work) {
  const onclick = async () => {
    if (Date.now() - drawnAt < STEADY_MS) return;
    byId("fleet-problem").textContent = await work().then(() => "", messageOf);
    await refreshFleet();
  };
  return Object.assign(element("button", "", label), { onclick, hidden: !session.mayAnswer });
}

/** @param {string} id */
const taskLink = (id) => Object.assign(element("button", "link", id), { onclick: () => ((openTask = id), refreshFleet()) });

/**
 * @param {string[]} headings
 * @param {(string | number | Node)[][]} rows
 */
function table(headings, rows) {
  const cell = (/** @type {string | number | Node} */ value) => (typeof value === "number" ? element("td", "number", value.toLocaleString("en")) : element("td", "", value));
  const head = element("tr", "", ...headings.map((heading) => element("th", "", heading)));
  return rows.length > 0 ? [element("div", "scrolls", element("table", "", head, ...rows.map((row) => element("tr", "", ...row.map(cell)))))] : [];
}

/** @param {Run} run */
const who = ({ worker, family, gated_by }) => `${worker} (${family ?? "a person"}${gated_by ? `; ${gated_by}` : ""})`;

/** @param {Signal} signal */
function signalCard({ id, task, summary, evidence, actions }) {
  const answers = [["Dismiss", "dismiss"], ["Retry", "retry"], ["Take the task back", "take_back"], ["Suspend the family", "suspend"]];
  const buttons = answers.filter(([, action]) => actions.some((own) => own === action)).map(([label, action]) => order(label, () => act("answer", { signal: id, action })));
  return element("article", "signal", element("p", "held", summary), ...(task ? [taskLink(task)] : []), element("pre", "", evidence.join("\n")), element("div", "actions", ...buttons));
}

/**
 * A person's whole turn at a stage: claims the task, and ends the run at once.
 * @param {Task} task
 * @param {"advance" | "reject"} verb
 * @param {string} question
 */
async function takeTurn(task, verb, question) {
  const text = prompt(question);
  if (text === null) return;
  const held = { task: task.id, lease: (await act("claim", { task: task.id, role: task.role })).lease };
  await act(verb, { ...held, [verb === "reject" ? "reason" : "note"]: text }).catch(async (error) => {
    await act("release", { ...held, no_fault: true });
    throw error;
  });
}

/** @param {Task} task */
function ordersFor(task) {
  const orders = [order("Cancel", async () => confirm(`Cancel ${task.id} for good?`) && act("cancel", { task: task.id }))];
  if (task.status === "blocked") orders.unshift(order("Unblock", () => act("unblock", { task: task.id })));
  if (task.status === "ready" && task.terms.people) {
    orders.unshift(order("Advance", () => takeTurn(task, "advance", "A note, if any")), order("Reject", () => takeTurn(task, "reject", "Why?")));
  }
  return element("div", "actions", ...(["done", "cancelled"].includes(task.status) ? [] : orders));
}

/** @param {Task} task */
const taskCard = (task) =>
  element("article", "", taskLink(task.id), ` ${task.title}`, element("p", "faint", `${task.status} at ${task.stage}${task.reason ? `: ${task.reason}` : ""}`), ordersFor(task));

/**
 * A total that leaves some runs out is only a lower bound.
 * @param {Sum} sum
 * @param {(total: number) => string} write
 */
const total = (sum, write) => (sum.total === null ? "unknown" : `${sum.unmeasured > 0 ? "≥" : ""}${write(sum.total)}`);

/**
 * @param {TrackRecord} record
 * @param {string[]} suspended
 */
function recordRow(record, suspended) {
  const { family, role, revoked } = record;
  const name = element("span", "", family, ...record.gated_by.filter((how) => MARKED.includes(how)).map((how) => element("span", "mark", how)));
  const standing = element("span", "bad");
  if (suspended.includes(family)) standing.append("suspended ", order("Restore", () => act("restore", { family })));
  else if (revoked === "for_good") standing.append("revoked ", order("Restore", () => act("restore", { family, role })));
  else if (revoked) {
    const orders = [order("Restore", () => act("restore", { family, role })), order("Make permanent", () => act("revoke", { family, role }))];
    standing.append(`revoked until ${new Date(revoked.until).toLocaleString()} `, ...orders);
  }
  const cost = [total(record.tokens, (tokens) => tokens.toLocaleString("en")), total(record.micro_usd, (micro) => (micro > 0 && micro < 5000 ? "<$0.01" : `$${(Math.round(micro / 1e4) / 100).toFixed(2)}`))];
  return [element("div", "", name, element("div", "", standing)), role, record.runs, record.delivered, record.dropped, record.accepted, record.rejected, ...cost, record.tokens.unmeasured];
}

/** @param {TrackRecord[]} records */
function chart(records) {
  const mean = (/** @type {Sum} */ { total, measured }) => (total === null ? null : Math.round(total / measured));
  const most = Math.max(1, ...records.map(({ tokens }) => mean(tokens) ?? 0));
  const rows = records.filter(({ runs }) => runs > 0).flatMap(({ family, role, runs, tokens }) => {
    const [each, bar] = [mean(tokens), element("span", "bar")];
    bar.style.width = `${(60 * (each ?? 0)) / most}%`;
    const missing = tokens.unmeasured > 0 ? ` (${tokens.unmeasured} of ${runs} unmeasured)` : "";
    return [element("div", "", `${family}, ${role}`), element("div", "", ...(each === null ? ["unknown"] : [bar, each.toLocaleString("en")]), element("span", "faint", missing))];
  });
  return rows.length > 0 ? [element("div", "chart", ...rows)] : [];
}

/** @param {Task & {timeline: {ts: string, actor: string, action: string, subject: string, remarks: string}[]}} task */
function taskView(task) {
  const tokens = (/** @type {Usage | null} */ usage) => (usage?.input == null || usage.output === null ? "unmeasured" : usage.input + usage.output + (usage.cache_write ?? 0));
  const runs = task.runs.map((run) => [run.attempt, run.role, who(run), run.outcome ?? run.execution, tokens(run.usage)]);
  const line = (/** @type {typeof task.timeline[0]} */ { ts, actor, action, subject, remarks }) =>
    element("li", "", element("strong", "", action), ` ${actor} `, element("span", "faint", new Date(ts).toLocaleString()),
      element("div", "", element("code", "", /^(task|signal)\./.test(action) ? "" : subject.slice(0, 300)), element("span", "faint", ` ${remarks.slice(0, 600)}`)));
  const back = Object.assign(element("button", "link", "← The fleet"), { onclick: () => ((openTask = undefined), refreshFleet()) });
  return [
    ["", [back, taskCard(task), ...[task.body, task.rejection ?? ""].filter(Boolean).map((text) => element("pre", "", text))]],
    ["Runs", table(["Attempt", "Role", "Worker", "Outcome", "Tokens"], runs)],
    ["Timeline", [element("ol", "", ...task.timeline.map(line))]],
  ];
}

/**
 * @param {{counts: {stage: string, status: string, tasks: number}[], held: Task[], needs_a_person: Task[], records: TrackRecord[],
 *   suspended: string[], signals: Signal[]}} fleet
 * @param {Task[]} tasks
 */
function fleetView({ counts, held, needs_a_person, records, suspended, signals }, tasks) {
  const stages = [...new Set(counts.map(({ stage }) => stage))].map((name) => {
    const lines = counts.filter(({ stage }) => stage === name).map(({ status, tasks }) => element("div", "", `${tasks} ${status}`));
    return element("article", "", element("strong", "", name), ...lines);
  });
  const holding = held.map((task) => task.runs.slice(-1).flatMap((run) => [taskLink(task.id), task.title, task.stage, who(run), run.execution]));
  const headings = ["Family", "Role", "Runs", "Delivered", "Dropped", "Accepted", "Rejected", "Tokens", "Cost", "Unmeasured"];
  return [
    ["Signals", signals.map(signalCard)],
    ["Needs a person", needs_a_person.map(taskCard)],
    ["Board", [stages.length > 0 ? element("div", "stages", ...stages) : element("p", "faint", "No tasks yet. `docket task add TITLE` adds one.")]],
    ["Held", table(["Task", "Title", "Stage", "Worker", "State"], holding)],
    ["Track records", table(headings, records.map((record) => recordRow(record, suspended)))],
    ["Tokens for each measured run", chart(records)],
    ["Latest tasks", table(["Task", "Title", "Stage", "Status"], tasks.reverse().map((task) => [taskLink(task.id), task.title, task.stage, task.status]))],
  ];
}

/** Draws again only if something has changed. */
export async function refreshFleet() {
  const get = async (/** @type {string} */ path) => (await send(path)).json();
  try {
    const { signals } = await get("signals");
    byId("signal-count").textContent = signals.length > 0 ? `(${signals.length})` : "";
    if (byId("fleet").hidden) return;
    const [shown, data] = [openTask, await get(openTask ? `tasks/${openTask}` : "fleet")];
    const count = shown ? 0 : data.counts.reduce((/** @type {number} */ sum, /** @type {{tasks: number}} */ { tasks }) => sum + tasks, 0);
    const tasks = shown ? [] : (await get(`tasks?after=${Math.max(0, count - 100)}`)).tasks;
    // A heartbeat changes nothing that is shown.
    const text = JSON.stringify([data, tasks], (_, value) => (value?.lease_ms ? { ...value, until: "" } : value));
    if (text === drawn || shown !== openTask) return;
    [drawn, drawnAt] = [text, Date.now()];
    const sections = /** @type {[string, Node[]][]} */ (shown ? taskView(data) : fleetView(data, tasks));
    byId("fleet-view").replaceChildren(...sections.flatMap(([title, parts]) => (parts.length > 0 && title ? [element("h2", "", title), ...parts] : parts)));
  } catch (error) {
    byId("fleet-problem").textContent = messageOf(error);
  }
}
