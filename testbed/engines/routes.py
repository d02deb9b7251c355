"""The routes of SGLang 1.0, vLLM 0.35, TokenSpeed 0.1 and TensorRT-LLM."""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any

from scheduler import Scheduler
from traces import Step

MODEL = "stand-in/tiny"
OWNERS = {"tensorrt-llm": "tensorrt_llm", "tokenspeed": "self_hosted"}
TENSORRT_FIELDS = {"output_dir", "num_steps", "start_step", "activities"}

Json = dict[str, Any]
# A status, and a text, a JSON object or a stream of events.
Answer = tuple[int, object]


class Routes(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    scheduler: Scheduler
    ready: threading.Event
    is_control = False

    def do_GET(self) -> None:
        self.reply(*(self.refusal() or self.read()))

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.reply(*(self.refusal() or self.act(body)))

    def log_message(self, format: str, *args: object) -> None:
        pass

    def reply(self, status: int, content: object) -> None:
        self.send_response(status)
        if not isinstance(content, Iterator):
            text = content if isinstance(content, str) else json.dumps(content)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())
            return
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        # A client that hangs up aborts its request.
        with contextlib.suppress(ConnectionError):
            for event in content:
                self.chunk(f"data: {json.dumps(event)}\n\n")
            self.chunk("data: [DONE]\n\n")
            self.chunk("")
        self.close_connection = True

    def chunk(self, text: str) -> None:
        self.wfile.write(f"{len(text):x}\r\n{text}\r\n".encode())

    def refusal(self) -> Answer | None:
        options = self.scheduler.options
        # vLLM guards only its API, and the others all but their health.
        is_open = not self.path.startswith("/v1") if options.engine == "vllm" else False
        has_key = self.headers.get("Authorization") == f"Bearer {options.api_key}"
        if options.api_key and not (has_key or is_open or self.path == "/health"):
            return 401, {"error": "Unauthorized"}
        return None

    def can_profile(self) -> bool:
        options = self.scheduler.options
        if options.engine == "vllm":
            return options.profiler_config is not None
        return options.engine != "tokenspeed" or self.is_control

    def read(self) -> Answer:
        options = self.scheduler.options
        engine = options.engine
        if self.path == "/health" or (engine, self.path) == ("tokenspeed", "/readiness"):
            return (200, "") if self.ready.is_set() else (503, "")
        if self.path == "/v1/models":
            card: Json = {"id": MODEL, "object": "model", "owned_by": OWNERS.get(engine, engine)}
            if engine in ("sglang", "vllm"):
                card["max_model_len"] = options.context
            return 200, {"object": "list", "data": [card]}
        if (engine, self.path) == ("sglang", "/server_info"):
            sizes = {"tp_size": options.ranks, "pp_size": 1, "dp_size": 1}
            return 200, {**sizes, "max_req_input_len": options.context - 6, "model_path": MODEL}
        if (engine, self.path, self.is_control) == ("tokenspeed", "/get_server_info", True):
            # They come through a protobuf Struct, which has only floats.
            return 200, {"world_size": options.ranks * 1.0, "max_model_len": options.context * 1.0}
        if self.path == "/openapi.json" and not options.disable_fastapi_docs:
            routes = ["/health", *["/start_profile", "/stop_profile"] * self.can_profile()]
            return 200, {"paths": {route: {} for route in routes}}
        return 404, {"detail": "Not Found"}

    def act(self, body: Json) -> Answer:
        engine = self.scheduler.options.engine
        if self.path == "/start_profile" and self.can_profile():
            return self.start(body)
        if self.path == "/stop_profile" and self.can_profile():
            if self.scheduler.stop() or engine in ("vllm", "tensorrt-llm"):
                return 200, "" if engine == "vllm" else "Stop profiling.\n"
            return 500, "Internal Server Error"
        if self.path == "/generate" and engine in ("sglang", "tokenspeed"):
            return self.generate(body, body["input_ids"], body["sampling_params"], "max_new_tokens")
        if self.path == "/v1/completions" and engine == "tokenspeed":
            return 422, "prompt: data did not match any variant of untagged enum StringOrArray"
        if self.path == "/v1/completions":
            return self.generate(body, body["prompt"], body, "max_tokens")
        return 404, {"detail": "Not Found"}

    def start(self, body: Json) -> Answer:
        options = self.scheduler.options
        if options.engine == "vllm":
            if self.scheduler.start(options.profiler_config["torch_profiler_dir"], None):
                return 200, ""
            return 409, {"error": {"message": "A profiling session is already active."}}
        if options.engine == "tensorrt-llm" and set(body) - TENSORRT_FIELDS:
            return 422, {"detail": "Extra inputs are not permitted"}
        if self.scheduler.start(body["output_dir"], body.get("num_steps")):
            return 200, "Start profiling.\n"
        if options.engine == "tensorrt-llm":
            return 409, {"success": False, "message": "Profiling is already in progress"}
        return 500, "Internal Server Error"

    def generate(self, body: Json, prompt: list[int], sampling: Json, length: str) -> Answer:
        options = self.scheduler.options
        if body.get("model") != MODEL and options.engine != "sglang":
            return 404, {"error": {"message": "The model does not exist."}}
        if not self.ready.is_set():
            return 503, {"error": {"message": "The server is starting."}}
        if len(prompt) + sampling[length] > options.context:
            message = f"This model's maximum context length is {options.context} tokens."
            return 400, {"error": {"message": message}}
        # The model's third token ends its text.
        tokens = sampling[length] if sampling.get("ignore_eos") else min(3, sampling[length])
        is_recorded = self.scheduler.recording is not None
        self.scheduler.note("request", prompt=prompt, tokens=tokens, recorded=is_recorded)
        if is_recorded and options.when_recording == "fail":
            return 500, {"error": {"message": "CUDA out of memory"}}
        if is_recorded and options.when_recording == "hang":
            threading.Event().wait()
        return 200, self.events(prompt, tokens)

    def events(self, prompt: list[int], tokens: int) -> Iterator[Json]:
        for count in range(1, tokens + 1):
            self.scheduler.step(Step("prefill", len(prompt)) if count == 1 else Step("decode", 1))
            usage = {"prompt_tokens": len(prompt), "completion_tokens": count}
            if self.path == "/generate":
                yield {"text": " word" * count, "meta_info": usage}
                continue
            yield {"choices": [{"index": 0, "text": " word"}], "usage": usage}
            if count == tokens:
                yield {"choices": [], "usage": usage}
