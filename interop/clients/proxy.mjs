// Plays a plan against a server or the proxy in front of it, and prints all that it saw as JSON.
// The client is the TypeScript SDK 1.x with no tasks ("plain") or with those of 2025-11-25
// ("legacy"), or the SDK 2.x with the tasks extension ("extension").
import assert from "node:assert/strict";

const { kind, url, command, timeout, calls, prompts, reads, completions } = JSON.parse(process.argv[2]);
const clientInfo = { name: "proxy-test", version: "1" };
const capabilities = { elicitation: { form: {} }, sampling: {}, roots: {} };
const seen = { questions: [], logs: [], progress: [], handles: [], tasks: [] };

const answers = {
  elicitation({ message, requestedSchema: { properties, required } }) { // the SDK 1.x drops the rest of a schema
    seen.questions.push({ message, properties, required });
    const given = { name: "Ada", interpretation: "snake" };
    const fields = Object.entries(properties).map(([name, field]) => [name, given[name] ?? field.default]);
    return { action: "accept", content: Object.fromEntries(fields.filter(([, value]) => value !== undefined).sort()) };
  },
  sampling({ messages, maxTokens }) {
    seen.questions.push({ messages, maxTokens });
    return { role: "assistant", model: "none", content: { type: "text", text: "sampled" } };
  },
  roots: () => ({ roots: [{ uri: "file:///project", name: "project" }] }),
};

async function withSDK1() {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
  const types = await import("@modelcontextprotocol/sdk/types.js");
  const client = new Client(clientInfo, { capabilities });
  client.setRequestHandler(types.ElicitRequestSchema, ({ params }) => answers.elicitation(params));
  client.setRequestHandler(types.CreateMessageRequestSchema, ({ params }) => answers.sampling(params));
  client.setRequestHandler(types.ListRootsRequestSchema, answers.roots);
  client.setNotificationHandler(types.LoggingMessageNotificationSchema, ({ params }) => seen.logs.push(params));
  if (command[1] === "proxy") { // FastMCP itself sends a notification that the SDK refuses
    client.onerror = (error) => assert.doesNotMatch(error.name, /Syntax|Zod/, "what is not MCP came on standard output");
  }
  await client.connect(new StdioClientTransport({ command: command[0], args: command.slice(1) }));
  const onprogress = (progress) => seen.progress.push(progress);

  // As a model would: the tool's own description of a long call says what to do next.
  async function plain({ name, arguments: args, slow }) {
    const options = slow && timeout ? { timeout, onprogress } : {};
    let result = await client.callTool({ name, arguments: args }, undefined, options);
    for (let handle; (handle = result.content[0]?.text?.match(/still running.* handle is (\w+)/)?.[1]); ) {
      seen.handles.push(name);
      result = await client.callTool({ name: "wait_for_task", arguments: { handle } }, undefined, options);
    }
    return result;
  }
  async function legacy({ name, arguments: args }) {
    const messages = await Array.fromAsync(client.experimental.tasks.callToolStream({ name, arguments: args }));
    const [first, last] = [messages[0], messages.at(-1)];
    if (first.type !== "taskCreated") {
      return last.result ?? Promise.reject(last.error);
    }
    seen.tasks.push(name);
    return last.result ?? client.experimental.tasks.getTaskResult(first.task.taskId, types.CallToolResultSchema);
  }
  return { client, call: { plain, legacy }[kind], close: () => client.close() };
}

async function withSDK2() {
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  const { resultFromTaskOutcome } = await import("@modelcontextprotocol/ext-tasks/client");
  const { taskSession } = await import("./extension.mjs");
  const newTransport = () => new StreamableHTTPClientTransport(new URL(url));
  const extensions = { "io.modelcontextprotocol/tasks": {} };
  const client = new Client(clientInfo, { capabilities: { ...capabilities, extensions }, versionNegotiation: { mode: "auto" } });
  await client.connect(newTransport());
  const session = taskSession(client, newTransport, clientInfo, capabilities, ({ kind, params }) => answers[kind](params));
  async function call({ name, arguments: args }) {
    const execution = await session.callTool(name, args);
    if (execution.kind === "task") {
      seen.tasks.push(name);
    }
    return resultFromTaskOutcome((await execution.settle()).outcome);
  }
  return { client, call, close: () => session.close().then(() => client.close()) };
}

const { client, call, close } = await (kind === "extension" ? withSDK2() : withSDK1());
// The two SDKs put different words before an error's message.
const outcome = (promise) => promise.catch(({ code, message }) => ({ code, message: message.replace(/^(MCP error -?\d+: )+/, "") }));
async function each(list, send) {
  const results = [];
  for (const params of list ?? []) {
    results.push(await outcome(send(params)));
  }
  return results;
}

const server = { info: client.getServerVersion(), instructions: client.getInstructions() };
server.prompts = (await client.listPrompts()).prompts;
server.resources = (await client.listResources()).resources;
server.templates = (await client.listResourceTemplates()).resourceTemplates;
server.gets = await each(prompts, (params) => client.getPrompt(params));
server.reads = await each(reads, (params) => client.readResource(params));
server.completions = await each(completions, (params) => client.complete(params));
const { tools } = await client.listTools();
const results = await each(calls, call);
await close();
console.log(JSON.stringify({ server, tools, results, ...seen }));
