"""A serving engine on the simulated GPU, whose work is nearly all graph replays.

| Function         | Replays | Each runs                                           |
| `serve_decode`   | N       | decode_attention x4, decode_gemm x8, sample         |
| `serve_prefill`  | N // 4  | prefill_attention x2, rotary x3, sample, and a copy |
| `serve_verify`   | N // 2  | verify_draft x5, through the handle that decode had |

`warm_up` launches each kernel once. `report_health` launches `heartbeat` on a stream of its own,
once in the middle of each of the three captures. It prints the ground truth before "done".
"""

import argparse
import json

from cuda_driver import Driver, Handle
from protocol import driven

KERNELS = (
    "decode_attention",
    "decode_gemm",
    "prefill_attention",
    "rotary",
    "sample",
    "verify_draft",
    "heartbeat",
)
CACHE_BYTES = 4096


class Engine:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        module = driver.load_module(KERNELS)
        self.functions = {name: driver.module_function(module, name) for name in KERNELS}
        self.main, self.side, self.health = (driver.create_stream() for _ in range(3))
        self.cache, self.staging = driver.allocate(CACHE_BYTES), driver.allocate(CACHE_BYTES)

    def launch(self, name: str, stream: Handle, times: int = 1) -> None:
        entry = "cuLaunchKernelEx" if name.endswith("attention") else "cuLaunchKernel"
        for _ in range(times):
            self.driver.launch(self.functions[name], entry=entry, stream=stream)

    def warm_up(self) -> None:
        for name in KERNELS:
            self.launch(name, self.main)
        self.driver.synchronize(self.main)

    def report_health(self) -> None:
        self.launch("heartbeat", self.health)

    def capture_decode(self) -> Handle:
        self.driver.begin_capture(self.main)
        for _ in range(4):
            self.launch("decode_attention", self.main)
            self.launch("decode_gemm", self.main, times=2)
        self.report_health()
        self.launch("sample", self.main)
        return self.driver.end_capture(self.main)

    def capture_prefill(self) -> Handle:
        self.driver.begin_capture(self.main)
        self.launch("prefill_attention", self.main, times=2)
        self.driver.order(self.main, self.side)
        self.launch("rotary", self.side, times=3)
        self.driver.copy("cuMemcpyDtoDAsync_v2", self.cache, self.staging, CACHE_BYTES, self.side)
        self.report_health()
        self.driver.order(self.side, self.main)
        self.launch("sample", self.main)
        return self.driver.end_capture(self.main, "cuGraphInstantiateWithParams")

    def capture_verify(self) -> Handle:
        self.driver.begin_capture(self.main)
        self.report_health()
        self.launch("verify_draft", self.main, times=5)
        return self.driver.end_capture(self.main, "cuGraphInstantiate_v2")

    def prepare(self) -> tuple[Handle, Handle]:
        self.warm_up()
        return self.capture_decode(), self.capture_prefill()

    def serve_decode(self, graph: Handle, replays: int) -> None:
        for _ in range(replays):
            self.driver.replay(graph, self.main)

    def serve_prefill(self, graph: Handle, replays: int) -> None:
        for _ in range(replays):
            self.driver.call("cuGraphLaunch_ptsz", graph, None)

    def serve_verify(self, graph: Handle, replays: int) -> None:
        for _ in range(replays):
            self.driver.replay(graph)


def main() -> None:
    parser = argparse.ArgumentParser(description="A serving engine on the simulated GPU.")
    parser.add_argument("--libcuda", required=True, help="the simulated driver")
    parser.add_argument("--replays", type=int, default=200, metavar="N")
    parser.add_argument(
        "--warm", action="store_true", help='load, warm up and capture two graphs before "ready"'
    )
    options = parser.parse_args()

    driver = Driver(options.libcuda)
    driver.initialize()
    if options.warm:
        engine = Engine(driver)
        decode, prefill = engine.prepare()
    before = driver.truth()
    with driven():
        if not options.warm:
            engine = Engine(driver)
            decode, prefill = engine.prepare()
        engine.serve_decode(decode, options.replays)
        engine.serve_prefill(prefill, options.replays // 4)
        driver.call("cuGraphExecDestroy", decode)
        verify = engine.capture_verify()
        engine.serve_verify(verify, options.replays // 2)
        driver.call("cuCtxSynchronize")
        reused = verify.value == decode.value
        print(json.dumps({**driver.truth(), "before_ready": before, "handle_reused": reused}))


if __name__ == "__main__":
    main()
