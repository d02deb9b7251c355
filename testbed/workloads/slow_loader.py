"""Real PyTorch training that is held up by its dataset, beside an idle thread pool."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import torch

import protocol


class SlowDataset(torch.utils.data.Dataset):  # type: ignore[misc]
    def __len__(self) -> int:
        return 300

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(0.01)  # line: slow
        return torch.full((64,), float(index))


def train(workers: int) -> None:
    model = torch.nn.Linear(64, 64)
    for batch in torch.utils.data.DataLoader(SlowDataset(), batch_size=4, num_workers=workers):
        model(batch).sum().backward()


def main() -> None:
    pool = ThreadPoolExecutor(16)
    list(pool.map(time.sleep, [0.1] * 16))
    with protocol.driven():
        train(workers=int(sys.argv[1]))


if __name__ == "__main__":
    main()
