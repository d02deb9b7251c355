import { expect, test } from "vitest";
import type { Frame } from "../../ui/api/types.ts";
import { place, shortName, shortPlace } from "../../ui/format/names.ts";

const kernel = (name: string): Frame => ({ kind: "gpu", name, file: "", line: 0, text: `${name} (gpu)` });
const SHAPES = Array<string>(60).fill("cute::tuple<cute::C<128>, cute::C<64>>").join(", ");

test.each([
  ["a short name is kept", "at::native::addmm<float>(int)", "at::native::addmm<float>(int)"],
  ["noise is dropped", "void at::(anonymous namespace)::fill(float*)", "at::fill(float*)"],
  [
    "the deepest arguments go first, and the functor stays",
    `void at::native::elementwise_kernel<4, at::native::AddFunctor<Layout<${SHAPES}>>>(int)`,
    "at::native::elementwise_kernel<4, AddFunctor<Layout<…>>>(int)",
  ],
  ["parameters go before template arguments", `gemm<c10::Half, 128>(${SHAPES})`, "gemm<Half, 128>"],
  [
    "a method outlasts its class's arguments",
    `cutlass::Gemm<${SHAPES}>::run(int) const`,
    "cutlass::Gemm<…>::run",
  ],
  ["an operator opens no bracket", `Stream<${SHAPES}>::operator<<(int)`, "Stream<…>::operator<<"],
  ["the call operator keeps its brackets", `Functor<${SHAPES}>::operator()`, "Functor<…>::operator()"],
])("%s", (_behaviour, name, short) => {
  expect(shortName(kernel(name))).toBe(short);
});

test.each([
  [`kernel<MulFunctor, ${SHAPES}>(int)`, "kernel<MulFunctor, tuple<…>, tuple<…>"],
  ["triton_poi_fused_".padEnd(2000, "add_"), "triton_poi_fused_add_"],
  ["broken".padEnd(2000, "<("), "broken<("],
])("name %# is cut at its end", (name, start) => {
  const short = shortName(kernel(name));
  expect([short.slice(0, start.length), short.length, short.at(-1)]).toEqual([start, 96, "…"]);
});

test("a place has a line only where one is known", () => {
  const frame: Frame = { kind: "python", name: "f", file: "/app/model.py", line: 42, text: "" };
  expect([place(frame), shortPlace(frame)]).toEqual(["/app/model.py:42", "model.py:42"]);
  expect(shortPlace({ ...frame, line: 0 })).toBe("model.py");
});
