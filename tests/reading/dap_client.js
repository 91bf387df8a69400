// Drives `crashtrace debug --dap` with VS Code's own test client, and prints what it saw.
// Arguments: the program, the dump of the demo's bad index, and the folder of its sources.
const { DebugClient } = require("@vscode/debugadapter-testsupport");
const { spawn } = require("child_process");

const [program, dump, sources] = process.argv.slice(2);
const threadId = 1;

async function main() {
  const adapter = spawn(program, ["debug", "--dap"], { stdio: ["pipe", "pipe", "inherit"] });
  const client = new DebugClient("", "", "crashtrace");
  client.defaultTimeout = 120000;
  client.connect(adapter.stdout, adapter.stdin);
  const unfold = async (variablesReference) =>
    (await client.variablesRequest({ variablesReference })).body.variables;

  async function after(request) {
    const [stopped] = await Promise.all([client.waitForEvent("stopped"), request()]);
    const frames = (await client.stackTraceRequest({ threadId })).body.stackFrames;
    const scopes = (await client.scopesRequest({ frameId: frames[0].id })).body.scopes;
    const locals = await unfold(scopes[0].variablesReference);
    return {
      reason: stopped.body.reason,
      stack: frames.map((it) => `${it.name} ${it.source.name}:${it.line}`),
      locals: Object.fromEntries(locals.map((it) => [it.name, it.value])),
      source: frames[0].source,
      scopes,
    };
  }

  const seen = {};
  seen.stepsBack = (await client.initializeRequest()).body.supportsStepBack;
  const sourceRoot = sources ? [sources] : [];
  await Promise.all([client.waitForEvent("initialized"), client.launchRequest({ dump, sourceRoot })]);
  const source = { path: `${sources ?? "/elsewhere"}/shade.comp` };
  const set = await client.setBreakpointsRequest({ source, breakpoints: [{ line: 19 }, { line: 20 }] });
  seen.verified = set.body.breakpoints.map((it) => it.verified);
  seen.hit = await after(() => client.configurationDoneRequest());
  seen.back = await after(() => client.stepBackRequest({ threadId }));
  seen.next = await after(() => client.nextRequest({ threadId }));
  seen.inside = await after(() => client.stepInRequest({ threadId }));
  seen.index = (await client.evaluateRequest({ expression: "index" })).body.result;
  seen.read = (await unfold(seen.inside.scopes[2].variablesReference)).map((it) => it.name);
  const { sourceReference } = seen.inside.source;
  if (sourceReference) seen.text = (await client.sourceRequest({ sourceReference })).body.content;
  seen.reversed = await after(() => client.reverseContinueRequest({ threadId }));
  seen.end = await after(() => client.continueRequest({ threadId }));
  await client.disconnectRequest({});
  console.log(JSON.stringify(seen));
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
