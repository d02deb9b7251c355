"""Real PyTorch training a small GPT-2 on the CPU, from random weights and with no download.

It prints "ready" after warming up, and its step count and losses as one line of JSON before "done".
"""

import argparse
import json
import time
from collections.abc import Iterator

import torch
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel

from protocol import driven

VOCABULARY = 1024
SEQUENCE_LENGTH = 64
WARM_UP_STEPS = 3


class CountingDataset:
    """Runs of consecutive tokens, which the model can learn to continue."""

    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.arange(index, index + SEQUENCE_LENGTH) % VOCABULARY


def batches(workers: int) -> Iterator[torch.Tensor]:
    loader = DataLoader(CountingDataset(), batch_size=8, shuffle=True, num_workers=workers)
    while True:
        yield from loader


def build_model() -> GPT2LMHeadModel:
    config = GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=SEQUENCE_LENGTH,
        n_embd=128,
        n_layer=2,
        n_head=4,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = GPT2LMHeadModel(config)
    # transformers guesses the loss from the class's name, and warns when it cannot.
    model.loss_type = "ForCausalLM"
    return model


def train_step(model: GPT2LMHeadModel, optimizer: torch.optim.AdamW, batch: torch.Tensor) -> float:
    optimizer.zero_grad()
    loss = model(batch, labels=batch).loss
    loss.backward()
    optimizer.step()
    return float(loss.item())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="how long to train; may be inf")
    parser.add_argument("--threads", type=int, default=1, help="PyTorch's compute threads")
    parser.add_argument("--workers", type=int, default=0, help="DataLoader processes")
    parser.add_argument("--wait", action="store_true", help="start after a line on standard input")
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    model = build_model()
    optimizer = torch.optim.AdamW(model.parameters())
    data = batches(options.workers)
    losses = [train_step(model, optimizer, next(data)) for _ in range(WARM_UP_STEPS)]

    with driven(options.wait):
        deadline = time.monotonic() + options.seconds
        while time.monotonic() < deadline:
            losses.append(train_step(model, optimizer, next(data)))
        steps = len(losses) - WARM_UP_STEPS
        print(json.dumps({"steps": steps, "first_loss": losses[0], "last_loss": losses[-1]}))


if __name__ == "__main__":
    main()
