"""Calls functions of a library from `call`, having loaded it only once profiling has begun."""

import argparse
import ctypes
import mmap
import pathlib
import shutil

import protocol


def call(library: ctypes.CDLL, function: str) -> None:
    getattr(library, function)()  # line: call


def map_as_code(path: pathlib.Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=pathlib.Path)
    parser.add_argument("functions", nargs="+")
    parser.add_argument("--as", dest="copy", type=pathlib.Path, help="load a copy at this path")
    parser.add_argument("--delete", action="store_true", help="delete the copy before profiling")
    parser.add_argument("--map", type=pathlib.Path, nargs="*", default=[], help="also map these")
    options = parser.parse_args()
    path = shutil.copy(options.library, options.copy) if options.copy else options.library
    if options.delete:
        ctypes.CDLL(str(path))
        options.copy.unlink()
    with protocol.driven():
        mapped = [map_as_code(other) for other in options.map]
        library = ctypes.CDLL(str(path))
        for function in options.functions:
            call(library, function)
        for mapping in mapped:
            mapping.close()


if __name__ == "__main__":
    main()
