// A deployment that made a job slower, and stored regressions about it.

import type { Regression } from "../../ui/api/regressions.ts";
import { toRfc3339 } from "../../ui/format/time.ts";
import { HOSTILE_FRAME, HOSTILE_SERVICE } from "./profiles.ts";
import type { Server } from "./server.ts";

const BATCH_MS = 10_000;
export const START = Date.parse("2024-03-05T14:32:00Z");
const at = (batches: number) => toRfc3339(START + batches * BATCH_MS);

export const LOG = "log_metrics (/41/trainer.py:212)";
export const ITEM = "Tensor.item (libtorch.so)";
export const STEP = "step (/41/trainer.py)";
export const LOAD = "load (/41/data.py:8)";

type Stored = Omit<Regression, "state" | "ended_at" | "resolution">;

export const SYNC: Stored = {
  ...{ id: "00000000000000a1", service: "train", type: "gpu_wait", kind: "new_sync", subject: "log_metrics" },
  ...{ started_at: at(0), detected_at: at(2), slowdown: 0.18, cost: 0.18, gpu_hours_per_day: 58.6 },
  summary: "train has been 18% slower since version 41. Cause: `log_metrics` now waits on the GPU.",
  causes: [{ frame: LOG, before: 0, after: 0.18, explains: 0.97 }],
  separators: [{ name: "version", before: "40", after: "41" }],
  evidence: ["It waits once in every step."],
  before: { query: '{service="train", version="40"}', from: at(-4), to: at(0) },
  after: { query: '{service="train", version="41"}', from: at(0), to: at(2) },
};

/** It has no baseline, and every text in it is hostile. */
export const HOSTILE: Stored = {
  ...SYNC,
  ...{ id: "00000000000000b2", service: HOSTILE_SERVICE, type: "cpu", kind: "rule", gpu_hours_per_day: 90 },
  summary: `\`${HOSTILE_FRAME}\` ${HOSTILE_FRAME}`,
  causes: [{ frame: HOSTILE_FRAME, before: null, after: 0.5, explains: 1 }],
  separators: [{ name: "host", before: null, after: HOSTILE_FRAME }],
  evidence: [HOSTILE_FRAME],
  before: null,
  after: { query: `{service=${JSON.stringify(HOSTILE_SERVICE)}}`, from: at(0), to: at(2) },
};

/** It has ended, and its baseline's data is gone. */
export const ENDED: Stored = {
  ...SYNC,
  ...{ id: "00000000000000c3", summary: "An older one.", gpu_hours_per_day: 1 },
  before: { query: '{service="train", version="39"}', from: at(-9), to: at(-5) },
};

const EXPLANATION = {
  model: "test-model",
  summary: "The job waits in `log_metrics`.",
  cause: null,
  fix: "Log less often.",
  severity: "high",
  dropped: [{ part: "cause", claim: "`save_all` grew too.", reason: "save_all is not in the evidence" }],
};

const group = (standing: string, who: string, frame: string) => ({
  ...{ id: who, standing, count: 1, who, place: frame, waits: false, pid: 7 },
  threads: [
    { name: who, count: 1, state: "running", holds_gil: false, working: true, frames: ["main", frame] },
  ],
});

const CAPTURES = [
  {
    id: "d1",
    kind: "dump",
    groups: [group("odd", "rank 4", HOSTILE_FRAME), group("usual", "7 ranks", LOG)],
    traces: [],
  },
  {
    id: "b1",
    kind: "burst",
    groups: [],
    traces: [{ id: "deleted", who: "rank 0", first_finding: "The GPU is idle" }],
  },
].map((one) => ({ ...one, time: at(1), state: "done", message: "All succeeded." }));

export async function feedProfiles({ ingest, sql }: Server): Promise<void> {
  for (let batch = -4; batch < 2; batch++) {
    const [version, shift] = batch < 0 ? [40, 0] : [41, 1];
    const frame = (name: string, file: string, line: number) =>
      `${name} (/${version}/${file}:${line + shift})`;
    const main = frame("main", "trainer.py", 9);
    await ingest("gpu_wait", `{service="train",version="${version}"}`, START + batch * BATCH_MS, [
      `${main};${frame("step", "trainer.py", 90)} ${batch < 0 ? 3e9 : 2e9}`,
      `${main};${frame("load", "data.py", 7)} ${batch < 0 ? 1e9 : 1.01e9}`,
      ...(batch < 0 ? [] : [`${main};${LOG};${ITEM} 1800000000`]),
    ]);
  }
  await ingest("cpu", HOSTILE.after.query, START, [`main;${HOSTILE_FRAME} 5`, "main 5"]);
  // Folded stacks carry no observations. These are what an agent would send, sampling each millisecond.
  const waits = "WHERE service = 'train'";
  await sql(`ALTER TABLE samples UPDATE observations = intDiv(value, 1000000) ${waits}`);
  await sql(
    `ALTER TABLE coverage UPDATE observations = intDiv(total, 1000000), variance = total * 1e6 ${waits}`,
  );
}

export async function feedRegressions({ sql }: Server): Promise<void> {
  const insert = (table: string, rows: object[]) =>
    sql(`INSERT INTO ${table} FORMAT JSONEachRow ${rows.map((row) => JSON.stringify(row)).join("\n")}`);
  const ending = { event: "end", time: "2024-03-05 14:32:30", reason: "the cost has returned" };
  await insert("regression_events", [{ regression: ENDED.id, ...ending }]);
  const attached = { regression: ENDED.id, event: "capture", time: ending.time };
  await insert(
    "regression_events",
    CAPTURES.map((one) => ({ ...attached, reason: JSON.stringify(one) })),
  );
  const extras = { tools: [], single_prompt: true, requests: 1, tokens: null, explained_at: at(3) };
  const body = JSON.stringify({ ...EXPLANATION, ...extras });
  await insert("explanations", [{ regression: SYNC.id, attempts: 1, body }]);
  await insert(
    "regressions",
    [SYNC, HOSTILE, ENDED].map((one) => ({ id: one.id, service: one.service, record: JSON.stringify(one) })),
  );
}
