"""A small ctypes client of CUPTI, for the tests of the simulated one."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_size_t, c_uint32, c_void_p
from typing import Any

from cuda_driver import check

MEMCPY, MEMSET, DRIVER, RUNTIME, KERNEL, MEMCPY2 = KINDS = 1, 2, 4, 5, 10, 22
DRIVER_DOMAIN, RUNTIME_DOMAIN = 1, 2
FORCED = 1

# By kind: a `struct` format and its fields, as cupti_activity.h lays them out.
CALL = "4xIQQIIII", "cbid start end process thread correlation result"
LAYOUTS = {
    KERNEL: (
        "6xH8xQQ16xI6iii8xI8xQ32xQ4xI",
        "registers start end stream gx gy gz bx by bz static dynamic correlation name node graph",
    ),
    MEMCPY: ("4xBBBxQQQ8xII", "direction source target bytes start end stream correlation"),
    MEMCPY2: ("4xB3xQQQ8xI16xI", "direction bytes start end stream correlation"),
    MEMSET: ("4xIQQQ8xII", "value bytes start end stream correlation"),
    DRIVER: CALL,
    RUNTIME: CALL,
}

Request = CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
Complete = CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)
Callback = CFUNCTYPE(None, c_void_p, c_uint32, c_uint32, POINTER(c_uint32))


class Cupti:
    """A loaded libcupti. Methods raise CudaError; `library` makes unchecked calls."""

    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path)
        # Zero declines every request.
        self.buffer_size = 1 << 20
        self.records: list[dict[str, Any]] = []
        self.delivered = threading.Event()
        self.delivering_threads: set[int] = set()
        self.subscriber = c_void_p()
        self.kept: list[object] = []

    def call(self, function: str, *arguments: object) -> None:
        check(self.library, function, *arguments)

    def record(self) -> None:
        callbacks = Request(self.lend), Complete(self.take_back)
        self.kept.append(callbacks)
        self.call("cuptiActivityRegisterCallbacks", *callbacks)
        for kind in KINDS:
            self.call("cuptiActivityEnable", kind)

    def flush(self, flag: int = 0) -> list[dict[str, Any]]:
        """The records that have been delivered since the last flush."""
        self.call("cuptiActivityFlushAll", flag)
        records, self.records = self.records, []
        return records

    def subscribe(self, on_call: Callable[[str, bool], object]) -> None:
        """`on_call` gets each API call's name, and whether this is its exit."""

        def callback(_user: int, domain: int, cbid: int, data: Any) -> None:
            on_call(self.call_name(domain, cbid), bool(data[0]))

        self.kept.append(Callback(callback))
        self.call("cuptiSubscribe", byref(self.subscriber), self.kept[-1], None)
        for domain in DRIVER_DOMAIN, RUNTIME_DOMAIN:
            self.call("cuptiEnableDomain", 1, self.subscriber, domain)

    def finalize_at_next_exit(self) -> None:
        self.subscribe(lambda _name, is_exit: is_exit and self.library.cuptiFinalize())

    def call_name(self, domain: int, cbid: int) -> str:
        name = c_char_p()
        self.library.cuptiGetCallbackName(domain, cbid, byref(name))
        return (name.value or b"").decode()

    def dropped(self) -> int:
        count = c_size_t()
        self.call("cuptiActivityGetNumDroppedRecords", None, 0, byref(count))
        return count.value

    def lend(self, buffer: Any, size: Any, max_records: Any) -> None:
        memory = (ctypes.c_uint64 * (self.buffer_size // 8))()
        self.kept.append(memory)
        buffer[0] = ctypes.addressof(memory) if self.buffer_size else None
        size[0], max_records[0] = self.buffer_size, 0

    def take_back(self, _context: int, _stream: int, buffer: int, _size: int, used: int) -> None:
        record = c_void_p()
        arguments = c_void_p(buffer), c_size_t(used), byref(record)
        while self.library.cuptiActivityGetNextRecord(*arguments) == 0 and record.value:
            self.records.append(self.decode(record.value))
        self.delivering_threads.add(threading.get_ident())
        self.delivered.set()

    def decode(self, address: int) -> dict[str, Any]:
        kind = c_uint32.from_address(address).value
        layout, fields = LAYOUTS[kind]
        values = struct.unpack(
            f"<{layout}", ctypes.string_at(address, struct.calcsize(f"<{layout}"))
        )
        record = dict(zip(fields.split(), values), kind=kind, address=address)
        if kind == KERNEL:
            record["name_address"] = record["name"]
            record["name"] = ctypes.string_at(record["name"]).decode()
        elif kind in (DRIVER, RUNTIME):
            domain = DRIVER_DOMAIN if kind == DRIVER else RUNTIME_DOMAIN
            record["name"] = self.call_name(domain, record["cbid"])
        return record
