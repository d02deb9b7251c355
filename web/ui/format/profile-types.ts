// How each profile type reads on a page.

interface ProfileType {
  title: string;
  /** Follows an amount: "12 s of CPU time". */
  amountOf: string;
  /** Follows a rate: "3.5 cores". Bytes have their own units. */
  rateOf: string;
}

export const PROFILE_TYPES = new Map<string, ProfileType>([
  ["cpu", { title: "CPU", amountOf: "of CPU time", rateOf: "cores" }],
  ["off_cpu", { title: "Off CPU", amountOf: "blocked", rateOf: "blocked threads" }],
  ["gpu_launches", { title: "GPU launches", amountOf: "launches", rateOf: "launches/s" }],
  ["gpu_wait", { title: "GPU wait", amountOf: "waiting for the GPU", rateOf: "waiting threads" }],
  ["gpu_copy", { title: "GPU copies", amountOf: "copied", rateOf: "copied" }],
  ["gpu_alloc", { title: "GPU allocations", amountOf: "allocated", rateOf: "allocated" }],
  ["collectives", { title: "Collectives", amountOf: "in collectives", rateOf: "in collectives" }],
  ["gpu_time", { title: "GPU time", amountOf: "of kernel time", rateOf: "running kernels" }],
]);

export function profileType(name: string): ProfileType {
  return PROFILE_TYPES.get(name) ?? { title: name, amountOf: `of ${name}`, rateOf: `of ${name}` };
}
