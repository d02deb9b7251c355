"""Spends 70% of its CPU time in `heavy` and 30% in `light`."""

import argparse
import time

import protocol


def heavy(rounds: int) -> int:
    return sum_of_squares(7 * rounds)  # line: heavy


def light(rounds: int) -> int:
    return sum_of_squares(3 * rounds)  # line: light


def sum_of_squares(rounds: int) -> int:
    total = 0
    for _ in range(rounds):
        for number in range(100):
            total += number * number
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="CPU time to use")
    parser.add_argument("--wait", action="store_true")
    options = parser.parse_args()
    with protocol.driven(options.wait):
        end = time.process_time() + options.seconds
        # A cycle lasts over a second, so that even a slow sampler sees each part's true length.
        while time.process_time() < end:
            heavy(50_000)  # line: call heavy
            light(50_000)  # line: call light


if __name__ == "__main__":
    main()
