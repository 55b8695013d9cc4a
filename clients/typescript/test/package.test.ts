// The client as its users get it: its types agree with the server's, and its tarball works by itself.

import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import openapiTS, { type OpenAPI3, astToString } from "openapi-typescript";

import { execute, serve } from "./home.js";

const root = fileURLToPath(new URL("../..", import.meta.url));

async function typeCheck(folder: string, source: string): Promise<void> {
  writeFileSync(join(folder, "check.mts"), source);
  const options = [
    "--strict",
    "--noEmit",
    "--module",
    "nodenext",
    "--types",
    "node",
    "--typeRoots",
    join(root, "node_modules/@types"),
  ];
  await execute(join(root, "node_modules/.bin/tsc"), [...options, "--skipLibCheck", "check.mts"], {
    cwd: folder,
  }).catch((error: unknown) => {
    assert.fail((error as { stdout: string }).stdout);
  });
}

test("the types agree with /openapi.json", async (t) => {
  const { url, token, folder } = await serve(t);
  const description = await fetch(`${url}/openapi.json`, { headers: { authorization: `Bearer ${token}` } });
  const types = await openapiTS((await description.json()) as OpenAPI3, { defaultNonNullable: false });
  writeFileSync(join(folder, "server.d.mts"), astToString(types));
  await typeCheck(
    folder,
    `import type { components, operations } from "./server.mjs";
    import type * as wire from ${JSON.stringify(join(root, "src/wire.js"))};

    type Json = { content: { "application/json": unknown } };
    type Body<Part> = Part extends Json ? Part["content"]["application/json"] : never;
    type Takes<Id extends keyof operations> = Body<operations[Id]["requestBody"]>;
    type Gives<Id extends keyof operations> = Body<operations[Id]["responses"][200]>;
    // The description has no type for any JSON, so fields that hold it are compared by name alone.
    type Open = "result" | "changes";
    declare function sends<Client extends Server & Record<Exclude<keyof Client, keyof Server>, never>, Server>(): void;
    declare function reads<Client, Server extends Omit<Client, Open> & Record<Exclude<keyof Client, keyof Server>, never>>(): void;

    sends<wire.CallRequest, Takes<"gate">>();
    sends<wire.Outcome, Takes<"report">>();
    sends<wire.TextRequest, Takes<"screen">>();
    reads<wire.Clearance, Gives<"gate">>();
    reads<wire.Refusal, components["schemas"]["RefusalDecision"]>();
    reads<wire.ScreenedOutcome, Gives<"report">>();
    reads<wire.Screened, Gives<"screen">>();
    reads<wire.RequestStatus, Gives<"getRequest"> & Gives<"withdrawRequest">>();`,
  );
});

test("the tarball installs with no other package, and gates a first call", async (t) => {
  const { url, token, folder } = await serve(t);
  const app = join(folder, "app");
  mkdirSync(app);
  writeFileSync(join(app, "package.json"), "{}");
  const packed = await execute("npm", ["pack", "--silent", "--pack-destination", app], { cwd: root });
  await execute("npm", ["install", "--offline", "--no-audit", "--no-fund", `./${packed.stdout.trim()}`], { cwd: app });
  const source = `import { Docket } from "docket-client";
    const refund = new Docket().gated("refund", ({ amount } = { amount: 0 }) => ({ amount }));
    console.log(await refund({ amount: 5 }));`;
  await typeCheck(app, source.replace(" = { amount: 0 }", ": { amount: number }"));
  const env = { ...process.env, DOCKET_SERVER: url, DOCKET_TOKEN: token, FORCE_COLOR: "0" };
  const ran = await execute(process.execPath, ["--input-type=module", "--eval", source], { cwd: app, env });
  assert.equal(ran.stdout, "{ amount: 5 }\n");
});
