import assert from "node:assert/strict";
import { createTaskSessionFromClient } from "@modelcontextprotocol/ext-tasks/client";

const protocolVersion = "2026-07-28";

// taskSession adds the tasks extension to a connected client of the TypeScript SDK 2.x.
export function taskSession(client, newTransport, clientInfo, clientCapabilities, onInputRequest) {
  assert.equal(client.getProtocolEra(), "modern");

  // ext-tasks leaves sending to the application. The SDK's transport writes the headers.
  async function rawDispatch(request) {
    const transport = newTransport();
    const { promise, resolve, reject } = Promise.withResolvers();
    transport.onmessage = (message) => "id" in message && resolve(message);
    transport.onerror = reject;
    transport.setProtocolVersion(protocolVersion);
    await transport.start();
    try {
      const [{ result, error }] = await Promise.all([promise, transport.send({ jsonrpc: "2.0", id: 1, ...request })]);
      return error ? { kind: "error", error } : { kind: "result", result };
    } finally {
      await transport.close();
    }
  }

  return createTaskSessionFromClient(client, {
    endpointId: "testserver",
    rawDispatch,
    v2RequestFraming: { protocolVersion, clientInfo, clientCapabilities },
    onInputRequest,
  });
}
