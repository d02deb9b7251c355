// A made trace of decode steps, in which each figure follows from the constants here.

const STEPS = 20;
export const GEMM = "sm90_xmma_gemm_bf16bf16_tn";
export const HOSTILE = `</script><img src="missing.png" onerror="document.title='run'">`;
/** With the GEMM and the hostile name, these are more kernels than a table shows at first. */
export const SMALL_KERNELS = 16;

const STEP_US = 2000;

/** In each step the GEMM takes 300 µs for rank 0 and 600 µs for rank 1, and the GPU then idles. */
export function madeTrace(rank: number): string {
  const traceEvents: object[] = [];
  const span = (cat: string, name: string, ts: number, dur: number, args = {}) =>
    traceEvents.push({ ph: "X", cat, name, pid: cat === "kernel" ? 0 : 100, tid: 7, ts, dur, args });
  const kernels: [name: string, micros: number][] = [
    [GEMM, 300 * (rank + 1)],
    [HOSTILE, 100],
    ...Array.from({ length: SMALL_KERNELS }, (_, n): [string, number] => [`small_${n}`, 1 + n]),
  ];

  for (let step = 0; step < STEPS; step++) {
    const start = step * STEP_US;
    span("user_annotation", "step[DECODE bs=1]", start, 1000);
    span("python_function", "model.py(12): forward", start + 1, 990);
    span("python_function", "serve.py(40): detokenize", start + 1001, 990);
    let free = start + 20;
    kernels.forEach(([name, micros], n) => {
      const correlation = step * kernels.length + n + 1;
      span("cuda_runtime", "cudaLaunchKernel", start + 5 + 10 * n, 5, { correlation });
      span("kernel", name, free, micros, { correlation, device: 0, stream: 7 });
      free += micros;
    });
  }
  return JSON.stringify({ distributedInfo: { rank, world_size: 2 }, traceEvents });
}
