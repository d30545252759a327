// The official client of the 2026-07-28 tasks extension, on the TypeScript SDK 2.x.
import assert from "node:assert/strict";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { resultFromTaskOutcome } from "@modelcontextprotocol/ext-tasks/client";
import { taskSession } from "./extension.mjs";
import { answer, clientInfo, play, requestInit, target } from "./scenario.mjs";

const capabilities = { elicitation: {} };
const newTransport = () => new StreamableHTTPClientTransport(new URL(target), { requestInit });

const client = new Client(clientInfo, { capabilities, versionNegotiation: { mode: "auto" } });
await client.connect(newTransport());
const session = taskSession(client, newTransport, clientInfo, capabilities, async ({ params }, { delivery }) => {
  assert.equal(delivery, "task-update");
  return answer(params);
});

async function begin(name, args) {
  const execution = await session.callTool(name, args);
  assert.equal(execution.kind, "task");
  return execution;
}

await play({
  async call(name, args) {
    const execution = await begin(name, args);
    return resultFromTaskOutcome((await execution.settle()).outcome);
  },
  async start(name, args) {
    const execution = await begin(name, args);
    const snapshot = () => session.task(execution.handle.taskId).snapshot();
    return {
      progress: async () => (await snapshot()).statusMessage,
      async cancel() {
        await execution.cancel();
        return (await snapshot()).status;
      },
    };
  },
});
await session.close();
await client.close();
