"""A job shaped like transformer training, on the simulated GPU.

It gets no kernel handle before "ready", and prints the driver's ground truth as one line of JSON
before "done". It runs until it is stopped, unless --steps or --seconds bounds it.
"""

import argparse
import json
import math
import random
import signal
import sys
import time
import zlib
from collections.abc import Callable
from ctypes import c_float, c_int32, c_size_t
from functools import partial

import simulated_kernels as kernels
from cuda_driver import DEFAULT_STREAM, Communicator, DataType, Driver, Handle
from protocol import driven
from simulated_kernels import Device

LAYERS = 6
BATCH_SIZE = 8
VOCABULARY = 50_257
PARAMETERS_PER_BLOCK = 2_000_000
WORKSPACE_BYTES = 32 << 20

Batch = list[list[int]]


class DataLoader:
    def __init__(self) -> None:
        self.random = random.Random(0)
        self.words = [f"word{index}" for index in range(1000)]

    def read_documents(self) -> list[str]:
        time.sleep(0.03)  # Stands for storage, and keeps the job's CPU use modest.
        return [" ".join(self.random.choices(self.words, k=512)) for _ in range(BATCH_SIZE)]

    def tokenize(self, document: str) -> list[int]:
        return [zlib.crc32(word.encode()) % VOCABULARY for word in document.split()]

    def next_batch(self) -> Batch:
        return [self.tokenize(document) for document in self.read_documents()]


class Module:
    def __init__(self, device: Device) -> None:
        self.device = device


class Linear(Module):
    def forward(self) -> None:
        self.device.launch(kernels.GEMM)

    def backward(self) -> None:
        self.device.launch(kernels.GEMM_INPUT_GRAD)
        self.device.launch(kernels.GEMM_WEIGHT_GRAD)


class Attention(Module):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.qkv, self.projection = Linear(device), Linear(device)

    def forward(self) -> None:
        self.qkv.forward()
        self.device.launch(kernels.ATTENTION)
        self.projection.forward()

    def backward(self) -> None:
        self.projection.backward()
        self.device.launch(kernels.ATTENTION_GRAD)
        self.qkv.backward()


class FeedForward(Module):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.up, self.down = Linear(device), Linear(device)

    def forward(self) -> None:
        self.up.forward()
        self.device.launch(kernels.GELU)
        self.down.forward()

    def backward(self) -> None:
        self.down.backward()
        self.device.launch(kernels.GELU_GRAD)
        self.up.backward()


class Block(Module):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.sublayers = (Attention(device), FeedForward(device))

    def forward(self) -> None:
        for sublayer in self.sublayers:
            self.device.launch(kernels.LAYER_NORM)
            sublayer.forward()
            self.device.launch(kernels.ADD)

    def backward(self) -> None:
        for sublayer in reversed(self.sublayers):
            sublayer.backward()
            self.device.launch(kernels.LAYER_NORM_GRAD)


class Transformer(Module):
    def __init__(self, device: Device, reduce_gradients: Callable[[], None]) -> None:
        super().__init__(device)
        self.reduce_gradients = reduce_gradients
        self.blocks = [Block(device) for _ in range(LAYERS)]
        self.head = Linear(device)

    def forward(self, batch: Batch) -> None:
        for _ in batch:
            self.device.launch(kernels.EMBEDDING)
        for block in self.blocks:
            block.forward()
        self.head.forward()
        self.device.launch(kernels.SOFTMAX)

    def backward(self) -> None:
        self.head.backward()
        for block in reversed(self.blocks):
            block.backward()
            self.reduce_gradients()


class Adam(Module):
    def step(self) -> None:
        for _ in range(LAYERS):
            self.device.launch(kernels.ADAM)

    def zero_grad(self) -> None:
        for _ in range(LAYERS):
            self.device.launch(kernels.FILL)


class GraphedAdam(Adam):
    """Captures its first step as a graph, and replays that."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.graph = Handle()

    def step(self) -> None:
        driver = self.device.driver
        if not self.graph:
            self.device.stream = driver.create_stream()
            driver.begin_capture(self.device.stream)
            super().step()
            self.graph = driver.end_capture(self.device.stream)
            self.device.stream = DEFAULT_STREAM
        driver.replay(self.graph)


class DataParallel:
    def __init__(self, driver: Driver, libnccl: str) -> None:
        self.communicator = Communicator(libnccl)
        self.gradients = driver.allocate(4 * PARAMETERS_PER_BLOCK)

    def reduce_gradients(self) -> None:
        buffer, count = self.gradients, c_size_t(PARAMETERS_PER_BLOCK)
        self.communicator.call("ncclAllReduce", buffer, buffer, count, DataType.FLOAT32, 0)


class Trainer:
    def __init__(self, model: Transformer, optimizer: Adam) -> None:
        self.driver = model.device.driver
        self.loader = DataLoader()
        self.model = model
        self.optimizer = optimizer
        self.steps = 0

    def train_step(self) -> None:
        batch = self.loader.next_batch()
        workspace = self.driver.handle("cuMemAllocAsync", c_size_t(WORKSPACE_BYTES), None)
        self.to_device(batch, workspace)
        self.optimizer.zero_grad()
        self.model.forward(batch)
        self.model.backward()
        self.optimizer.step()
        self.steps += 1
        self.log_metrics(batch, workspace)
        self.driver.call("cuMemFreeAsync", workspace, None)

    def to_device(self, batch: Batch, workspace: Handle) -> None:
        tokens = [token for sequence in batch for token in sequence]
        array = (c_int32 * len(tokens))(*tokens)
        self.driver.copy("cuMemcpyHtoDAsync_v2", workspace, array, 4 * len(tokens))

    def read_loss(self, workspace: Handle) -> float:
        """As `tensor.item()` does."""
        loss = (c_float * 1)()
        self.driver.copy("cuMemcpyDtoHAsync_v2", loss, workspace, 4)
        self.driver.synchronize()
        return float(loss[0])

    def log_metrics(self, batch: Batch, workspace: Handle) -> None:
        self.driver.synchronize()  # As a timer around the step does.
        self.read_loss(workspace)
        distinct_tokens = len({token for sequence in batch for token in sequence})
        if self.steps % 1000 == 0:
            print(f"simulated step {self.steps}: {distinct_tokens} tokens", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--libcuda", required=True, help="the simulated driver")
    parser.add_argument("--libnccl", help="the simulated NCCL, through which to reduce gradients")
    parser.add_argument("--graph", action="store_true", help="replay the optimizer as a graph")
    parser.add_argument("--steps", type=int, default=math.inf)
    parser.add_argument("--seconds", type=float, default=math.inf)
    parser.add_argument("--wait", action="store_true", help="start after a line on standard input")
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is the usual end: no traceback.

    driver = Driver(options.libcuda)
    driver.initialize()
    device = Device(driver)
    reduce_gradients: Callable[[], None] = partial(device.launch, kernels.ALL_REDUCE)
    if options.libnccl:
        reduce_gradients = DataParallel(driver, options.libnccl).reduce_gradients
    optimizer = GraphedAdam(device) if options.graph else Adam(device)
    trainer = Trainer(Transformer(device, reduce_gradients), optimizer)
    with driven(options.wait):
        deadline = time.monotonic() + options.seconds
        while trainer.steps < options.steps and time.monotonic() < deadline:
            trainer.train_step()
        print(json.dumps({"steps": trainer.steps, **driver.truth()}))


if __name__ == "__main__":
    main()
