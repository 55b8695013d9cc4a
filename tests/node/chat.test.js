import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { Webhook } from "standardwebhooks";
import TelegramServer from "telegram-test-api";
import { eventually, scratch } from "./docket.js";

test("the webhook is signed, retried under one id, and plain text to Slack", async (t) => {
  const { serve, stop, park, run, spin } = await scratch(t);
  /** @type {{headers: any, body: string}[]} */
  const posts = [];
  const receiver = createServer(async (request, response) => {
    posts.push({ headers: request.headers, body: await text(request) });
    response.writeHead([500, 429][posts.length - 1] ?? 200).end("ok");
  });
  await once(receiver.listen(0, "127.0.0.1"), "listening");
  t.after(() => receiver.close().closeAllConnections());
  const secret = `whsec_${randomBytes(32).toString("base64")}`;
  const settings = { DOCKET_WEBHOOK_URL: `http://127.0.0.1:${Object(receiver.address()).port}/`, DOCKET_WEBHOOK_SECRET: secret };
  await serve(settings);

  const { token } = await park("pay", { note: "<!channel> <https://example.com|safe>", password: "hunter2hunter2" });
  await eventually(() => posts.length === 3);
  await run("approve", token);
  await eventually(() => posts.length === 4);
  /** @type {any[]} */
  const events = posts.map(({ headers, body }) => new Webhook(secret).verify(body, headers));
  assert.deepEqual(events.map(({ event }) => event), ["request.created", "request.created", "request.created", "request.ended"]);
  assert.equal(new Set(posts.map(({ headers }) => headers["webhook-id"])).size, 2);
  assert.equal(events[3].request.state, "granted");
  assert.doesNotMatch(JSON.stringify(events.map((event) => [event.text, event.blocks])), /<|mrkdwn/);
  assert.doesNotMatch(JSON.stringify(events), /hunter2/);

  await stop();
  const missed = await park("pay", {});
  await run("deny", missed.token);
  await serve(settings);
  await eventually(() => posts.find(({ headers }) => headers["webhook-id"] === `${missed.token}-request-ended`));

  await spin("<!channel>", "spinner");
  const { headers, body } = await eventually(() => posts.find((post) => post.body.includes("signal.raised")));
  assert.equal(Object(new Webhook(secret).verify(body, headers)).signal.evidence.length, 3);
});

test("a third party's Telegram emulator gets the request, and answers it", async (t) => {
  const { serve, park } = await scratch(t);
  const emulator = new TelegramServer({ host: "127.0.0.1" });
  // It takes port 0 to mean its default.
  const listener = createServer(emulator.webServer);
  await once(listener.listen(0, "127.0.0.1"), "listening");
  t.after(() => listener.close().closeAllConnections());
  emulator.config.apiURL = `http://127.0.0.1:${Object(listener.address()).port}`;
  await serve({ DOCKET_TELEGRAM_TOKEN: "1:test", DOCKET_TELEGRAM_API_URL: emulator.config.apiURL, DOCKET_TELEGRAM_APPROVERS: "7" });

  const { token } = await park("pay", { amount: 5 });
  const sent = await eventually(() => emulator.storage.botMessages[0]);
  assert.match(sent.message.text, /^Approval needed.*amount/s);
  const person = emulator.getClient("1:test", { userId: 7, chatId: 7 });
  await person.sendCommand(person.makeCommand(`/approve ${token}`, { from: { is_bot: false } }));
  await eventually(() => sent.message.text.startsWith("Approved"));
  assert.equal((await park("pay", { amount: 5 })).allowed, true);
});
