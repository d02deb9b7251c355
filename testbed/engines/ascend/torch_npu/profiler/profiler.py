"""A stand-in for torch_npu's offline export, of the raw data that the stand-in engine writes."""

import json
from pathlib import Path

HEADER = "Name,Type,Accelerator Core,Start Time(us),Duration(us),Wait Time(us)"


def analyse(profiler_path: str) -> None:
    (raw,) = Path(profiler_path).glob("PROF_*/device_0/data/*.slice_0")
    rows = [
        f"{name},{name},AI_CORE,{1767225600000000 + 1000 * number}.125\t,{micros},0"
        for number, (name, micros) in enumerate(json.loads(raw.read_text()))
    ]
    output = Path(profiler_path, "ASCEND_PROFILER_OUTPUT")
    output.mkdir()
    (output / "kernel_details.csv").write_text("\n".join([HEADER, *rows, ""]))
    (output / "analyse.done").touch()
