// What the server is fed. The tests' expected shares are worked out from these numbers.

import type { Server } from "./server.ts";

export const MINUTE = 60_000;

/** Ten minutes start here that lie inside the default range of an hour. */
export const START = Math.floor(Date.now() / MINUTE) * MINUTE - 30 * MINUTE;
export const EARLY = START + 2 * MINUTE;
export const LATE = START + 7 * MINUTE;
export const RANGE = { from: String(START), to: String(START + 10 * MINUTE) };

export const MAIN = "main (/app/train.py:10)";
export const FORWARD = "forward (/app/model.py:42)";
export const ADDMM = "at::native::addmm (libtorch_cpu.so)";
export const LOAD = "load (/app/data.py:7)";
export const SERVE = "serve (/app/serve.py:3)";

export const LONG_KERNEL = `void gemm<Half, Tile<${Array<string>(110).fill("cute::Shape<64, 8>").join(", ")}>>(int)`;
export const HOSTILE_FRAME = "</script><img src=x onerror=alert(1)>";
export const HOSTILE_SERVICE = '"><img src=x onerror=alert(2)>\\';

export async function feed({ ingest }: Server): Promise<void> {
  const cpu = (labels: string, time: number, seconds: [string[], number][]) =>
    ingest(
      "cpu",
      labels,
      time,
      seconds.map(([stack, value]) => `${stack.join(";")} ${value * 1e9}`),
    );
  const train = (host: string) => `{service="train",host="${host}",simulated="true"}`;

  await cpu(train("a"), EARLY, [
    [[MAIN, FORWARD], 10],
    [[MAIN, FORWARD, FORWARD, ADDMM], 60],
  ]);
  await cpu(train("b"), LATE, [[[MAIN, LOAD], 30]]);
  await ingest("gpu_launches", train("a"), EARLY, [
    `${MAIN};${LONG_KERNEL} (gpu) 3000`,
    `${MAIN};saxpy<float> (gpu) 1000`,
  ]);
  await cpu('{service="serve"}', EARLY, [[[SERVE], 20]]);
  await cpu(`{service=${JSON.stringify(HOSTILE_SERVICE)}}`, EARLY, [[[HOSTILE_FRAME], 5]]);
  const levels = Array.from({ length: 1000 }, (_, level) => `level_${level} (/app/deep.py:1)`);
  await ingest("off_cpu", '{service="deep"}', EARLY, [`${levels.join(";")} 1000000000`]);
}
