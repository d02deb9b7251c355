"""A job shaped like transformer training, on the simulated GPU.

It gets no kernel handle before "ready", and prints the driver's launch counts as one line of JSON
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

import simulated_kernels as kernels
from cuda_driver import Driver
from protocol import driven
from simulated_kernels import Device

LAYERS = 6
BATCH_SIZE = 8
VOCABULARY = 50_257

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
        self.device.launch(kernels.ALL_REDUCE)


class Transformer(Module):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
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


class Adam(Module):
    def step(self) -> None:
        for _ in range(LAYERS):
            self.device.launch(kernels.ADAM)

    def zero_grad(self) -> None:
        for _ in range(LAYERS):
            self.device.launch(kernels.FILL)


class Trainer:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.loader = DataLoader()
        self.model = Transformer(device)
        self.optimizer = Adam(device)
        self.steps = 0

    def train_step(self) -> None:
        batch = self.loader.next_batch()
        self.optimizer.zero_grad()
        self.model.forward(batch)
        self.model.backward()
        self.optimizer.step()
        self.steps += 1
        self.log_metrics(batch)

    def log_metrics(self, batch: Batch) -> None:
        self.device.driver.synchronize()  # As reading the loss does.
        distinct_tokens = len({token for sequence in batch for token in sequence})
        if self.steps % 1000 == 0:
            print(f"simulated step {self.steps}: {distinct_tokens} tokens", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--libcuda", required=True, help="the simulated driver")
    parser.add_argument("--steps", type=int, default=math.inf)
    parser.add_argument("--seconds", type=float, default=math.inf)
    parser.add_argument("--wait", action="store_true", help="start after a line on standard input")
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is the usual end: no traceback.

    driver = Driver(options.libcuda)
    driver.initialize()
    trainer = Trainer(Device(driver))
    with driven(options.wait):
        deadline = time.monotonic() + options.seconds
        while trainer.steps < options.steps and time.monotonic() < deadline:
            trainer.train_step()
        print(json.dumps({"steps": trainer.steps, "launches": driver.launch_counts()}))


if __name__ == "__main__":
    main()
