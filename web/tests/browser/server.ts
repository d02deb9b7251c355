// A real `warpwatch server`, with its embedded ClickHouse, on a free port and an empty data folder.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

export const TOKEN = "token-for-the-browser-tests";

export interface Server {
  origin: string;
  /** Stores ten seconds of folded stacks that start at `time`, in Unix milliseconds. */
  ingest: (type: string, labels: string, time: number, stacks: string[]) => Promise<void>;
  /** Runs a statement on its ClickHouse. */
  sql: (statement: string) => Promise<void>;
  stop: () => Promise<void>;
}

export async function startServer(binary: string, flags: string[] = []): Promise<Server> {
  const data = await mkdtemp(join(tmpdir(), "warpwatch-web-"));
  const child = spawn(binary, ["server", "--listen", "127.0.0.1:0", "--data-dir", data, ...flags], {
    // A developer's own settings must not point the tests at a real database.
    env: {
      ...process.env,
      WARPWATCH_CLICKHOUSE_URL: undefined,
      WARPWATCH_CONFIG: undefined,
      WARPWATCH_TOKEN: TOKEN,
    },
  });
  const ended = once(child, "exit");
  const stop = async () => {
    child.kill();
    await ended.finally(() => rm(data, { recursive: true, force: true, maxRetries: 5 }));
  };

  let log = "";
  const listening = new Promise<string>((resolve) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (chunk: Buffer) => {
        log += chunk.toString();
        const [, origin] = /is ready: (http:\/\/127\.0\.0\.1:\d+)\//.exec(log) ?? [];
        if (origin) resolve(origin);
      });
    }
  });
  const origin = await Promise.race([listening, ended.then(() => undefined)]);
  if (!origin) {
    await stop();
    throw new Error(`the server ended before it listened:\n${log}`);
  }

  const ingest: Server["ingest"] = async (type, labels, time, stacks) => {
    const parameters = new URLSearchParams({ type, labels, time: String(time), duration: "10s" });
    const response = await fetch(`${origin}/api/v1/ingest?${parameters}`, {
      method: "POST",
      headers: { Authorization: `Bearer ${TOKEN}` },
      body: stacks.join("\n"),
    });
    if (!response.ok) throw new Error(`ingest failed: ${await response.text()}\n${log}`);
  };
  const sql: Server["sql"] = async (statement) => {
    const url = new URL(await readFile(join(data, "clickhouse-url"), "utf8"));
    const response = await fetch(`${url.origin}/?database=${url.pathname.slice(1)}&mutations_sync=1`, {
      method: "POST",
      headers: { Authorization: `Basic ${btoa(`${url.username}:${url.password}`)}` },
      body: statement,
    });
    if (!response.ok) throw new Error(`ClickHouse refused: ${await response.text()}`);
  };
  return { origin, ingest, sql, stop };
}
