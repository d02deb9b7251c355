"""Usage: check.py RESULTS

Judges what `guest.py` printed, on the host. Exits with 1 if anything is wrong.
"""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from guest import Run
from subject import SECONDS

SUBJECT_IN_GUEST = "/testbed/subject.py"
KERNELS = {"saxpy": "saxpy<float> (gpu)", "gemm": "ampere_sgemm_128x64_tn (gpu)"}

# Each check yields what is wrong.
Problems = Iterator[str]


def place(comment: str) -> str:
    """The file and line of the subject's statement that has this comment."""
    lines = Path(__file__).with_name("subject.py").read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"# {comment}"))
    return f"{SUBJECT_IN_GUEST}:{number}"


def total(run: Run, *frames: str) -> int:
    """The sum over the folded stacks that have all of `frames`."""
    stacks = (line.rpartition(" ") for line in run["result"].splitlines())
    return sum(int(value) for stack, _, value in stacks if set(frames) <= set(stack.split(";")))


def mostly_in(run: Run, frame: str) -> Problems:
    """The subject spends SECONDS in `frame`. An emulated clock is rough, so the bounds are wide."""
    seconds = total(run, frame) / 1e9
    if not SECONDS / 3 < seconds < SECONDS * 2:
        yield f"{frame} has {seconds:.2f} s, and should have about {SECONDS}"


def doctor(run: Run) -> Problems:
    if f"Python 3.{sys.version_info.minor}" not in run["result"]:
        yield "it does not report the Python process"
    if 'service="subject"' not in run["result"]:
        yield "it does not name the process after its script"


def dump(run: Run) -> Problems:
    if (frame := f"main ({place('blocks')})") not in run["result"]:
        yield f"there is no {frame}"


def cpu(run: Run) -> Problems:
    frame = f"spin ({place('computes')})"
    yield from mostly_in(run, frame)
    if total(run, frame) < 0.8 * total(run):
        yield f"{frame} has under 80% of the time"


def off_cpu(run: Run) -> Problems:
    yield from mostly_in(run, f"nap ({place('waits')})")


def windows(run: Run) -> Problems:
    seconds = total(run, f"hand_over ({place('joins')})") / 1e9
    if not 3 * SECONDS < seconds < 5 * SECONDS:
        yield f"the join has {seconds:.2f} s, and should have about {4 * SECONDS}"
    if "waits are timed in windows" not in run["log"] or "not timed" in run["log"]:
        yield "its waits were not timed in windows"


def gpu_launches(run: Run) -> Problems:
    truth: dict[str, int] = json.loads(run["truth"])
    for kernel, frame in KERNELS.items():
        caller = f"launch ({place(f'launches {kernel}')})"
        if (counted := total(run, caller, frame)) != truth[kernel]:
            yield f"{frame} has {counted} launches under {caller}, not {truth[kernel]}"
    if total(run) != sum(truth.values()):
        yield f"there are {total(run)} launches, and the driver saw {sum(truth.values())}"


def burst(run: Run) -> Problems:
    if "ok   burst: recorded" not in run["result"]:
        yield "the self-test took no burst"


Check = Callable[[Run], Problems]
CHECKS: tuple[Check, ...] = (doctor, dump, cpu, off_cpu, windows, gpu_launches, burst)


def main() -> None:
    results = json.loads(Path(sys.argv[1]).read_text())
    print(f"Linux {results['kernel']}")
    failed = False
    for check in CHECKS:
        run: Run = results["runs"][check.__name__]
        problems = [f"it exited with {run['status']}"] if run["status"] else list(check(run))
        print(f"{'FAILED' if problems else 'ok':7} {check.__name__}")
        if problems:
            print(*problems, run["log"], run["result"], sep="\n")
            failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
