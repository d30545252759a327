// What the TypeScript clients share. Each is run as
//
//	node CLIENT LOG_FILE URL | node CLIENT LOG_FILE COMMAND ARG...
//
// and prints what it saw as JSON, for clients_test.go to judge.
import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";

export const [logFile, target, ...serverArgs] = process.argv.slice(2);
export const requestInit = { headers: { Authorization: "Bearer alice" } };
export const clientInfo = { name: "interop", version: "0" };

const questions = [];

export function answer({ message }) {
  questions.push(message);
  return { action: "accept", content: { answer: "42" } };
}

async function logged(line) {
  const deadline = Date.now() + 60_000;
  for (;;) {
    const log = await readFile(logFile, "utf8").catch(() => "");
    if (log.includes(line) || Date.now() > deadline) return log;
    await sleep(10);
  }
}

// call(tool) runs a task to its result. start(tool, args) returns a function that
// cancels the task and returns its status.
export async function play({ call, start }) {
  const results = [];
  for (const tool of ["ask_blocking", "ask_parked"]) {
    results.push((await call(tool)).content[0].text);
  }
  const cancel = await start("mark", { file: logFile, seconds: 600 });
  await logged("start");
  const statusAfterCancel = await cancel();
  console.log(JSON.stringify({ questions, results, statusAfterCancel, log: await logged("stopped") }));
}
