// The TypeScript SDK 1.x, which speaks the tasks of 2025-11-25.
import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { answer, clientInfo, play, requestInit, serverArgs, target } from "./scenario.mjs";

const client = new Client(clientInfo, { capabilities: { elicitation: {} } });
client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
  assert.ok(params._meta["io.modelcontextprotocol/related-task"].taskId);
  return answer(params);
});
await client.connect(
  target.startsWith("http://")
    ? new StreamableHTTPClientTransport(new URL(target), { requestInit })
    : new StdioClientTransport({ command: target, args: serverArgs }),
);
await client.listTools(); // tells the SDK which tools to call as tasks
const { tasks } = client.experimental;

async function begin(name, args) {
  const messages = tasks.callToolStream({ name, arguments: args });
  const { value: first } = await messages.next();
  assert.equal(first.type, "taskCreated", first.error);
  return { messages, id: first.task.taskId };
}

await play({
  async call(name) {
    const { messages, id } = await begin(name, {});
    const last = (await Array.fromAsync(messages)).at(-1);
    assert.equal(last.type, "result", last.error);
    const listed = (await tasks.listTasks()).tasks.find((task) => task.taskId === id);
    assert.equal(listed.status, "completed");
    return last.result;
  },
  async start(name, args) {
    const { id } = await begin(name, args);
    return async () => {
      await tasks.cancelTask(id);
      return (await tasks.getTask(id)).status;
    };
  },
});
await client.close();
