"""A stand-in for an SGLang server, for faults that a real one cannot show on demand.

It answers in the shapes of SGLang 1.0.1. Its "weights" are one number, every token's log-probability,
and the token at each position is the position itself.
"""

import argparse
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

CONTEXT = 64
OPEN, FOR_ALL = {"/ready"}, {"/generate", "/model_info", "/server_info", "/v1/models"}


class StandIn:
    def __init__(self, keys=("key", "admin"), port=0):
        self.keys, self.calls, self.faults = keys, [], []  # a fault may change or replace one sampled reply
        self.down, self.dtype, self.noise, self.busy = False, "float32", 0.0, 0
        self.restart()
        self._http = ThreadingHTTPServer(("127.0.0.1", port), _Handler, bind_and_activate=False)
        self._http.stand_in, self._http.request_queue_size = self, 128
        self._http.server_bind()
        self._http.server_activate()
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=[0.01]).start()

    def restart(self):
        self.path = "start"
        self.version, self.logprob, self.adapters, self.released = "default", -9.0, {}, False

    def close(self):
        self._http.shutdown()
        self._http.server_close()

    def bodies(self, route):
        return [body for each, body in self.calls if each == route]

    @property
    def samples(self):
        return [body for body in self.bodies("/generate") if body["sampling_params"]["max_new_tokens"]]

    def answer(self, route, body):
        self.calls.append((route, body))
        match route:
            case "/generate":
                return self._generate(**body)
            case "/model_info":
                return {"weight_version": self.version, "model_path": self.path}
            case "/server_info":
                lora = {"enable_lora": True, "max_lora_rank": 8}
                limits = {"context_length": None, "max_req_len": CONTEXT, "max_req_input_len": CONTEXT - 6}
                return lora | limits | {"dtype": self.dtype, "enable_memory_saver": True}
            case "/v1/models":
                adapters = [{"id": name, "parent": "base"} for name in self.adapters]
                return {"data": [{"id": "base", "parent": None, "max_model_len": CONTEXT}, *adapters]}
            case "/update_weight_version":
                self.version = body["new_version"]
            case "/weights_checker":
                self.logprob = -50.0
            case "/update_weights_from_disk":
                assert not self.released
                self.logprob, self.version = _read(body["model_path"]), body["weight_version"]
                self.path = body["model_path"]
            case "/load_lora_adapter":
                self.adapters[body["lora_name"]] = _read(body["lora_path"])
            case "/unload_lora_adapter":
                del self.adapters[body["lora_name"]]
            case "/release_memory_occupation" if self.busy:
                self.busy -= 1
                raise ValueError("Memory was not released because requests are still running or queued.")
            case "/release_memory_occupation" | "/resume_memory_occupation":
                self.released = route.startswith("/release")
        return None

    def _generate(self, input_ids, sampling_params, lora_path, logprob_start_len=None, **_):
        assert not self.released
        if lora_path and lora_path not in self.adapters:
            raise ValueError(f"Got LoRA adapter that has never been loaded: {lora_path}")
        logprob, count = (
            self.adapters.get(lora_path, self.logprob) + self.noise,
            sampling_params["max_new_tokens"],
        )
        scored = [[None, input_ids[0], None], *([logprob, token, None] for token in input_ids[1:])]
        meta = {
            "finish_reason": {"type": "length", "length": count},
            "weight_version": self.version,
            "weight_versions": [{"version": self.version, "start": 0, "end": count}],
            "input_token_logprobs": scored if logprob_start_len == 0 else [],
            "output_token_logprobs": [[logprob, len(input_ids) + n, None] for n in range(count)],
        }
        if count and self.faults:
            self.faults.pop(0)(meta)
        return {"meta_info": meta}


def _read(folder):
    return float((Path(folder) / "logprob").read_text())


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        stand_in, key = self.server.stand_in, self.headers.get("Authorization", "").removeprefix("Bearer ")
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        with suppress(ConnectionError):  # which a fault raises to drop the connection
            if stand_in.down:
                return
            if self.path not in OPEN and key != stand_in.keys[self.path not in FOR_ALL]:
                self._send(401, {"error": "Unauthorized"})
                return
            try:
                self._send(200, stand_in.answer(self.path, body))
            except (ValueError, FileNotFoundError) as error:
                self._send(400, {"error": {"message": str(error)}})

    do_GET = do_POST

    def _send(self, status, answer):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


def launch():
    """As `sglang.launch_server`. It notes each launch in the folder $NOTES, and obeys files there."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("--port", "--api-key", "--admin-api-key"):
        parser.add_argument(flag)
    given, _ = parser.parse_known_args()
    notes = Path(os.environ["NOTES"])
    scheduler = subprocess.Popen(["sleep", "3600"])
    note = {"pids": [os.getpid(), scheduler.pid], "arguments": sys.argv[1:], "environment": dict(os.environ)}
    with (notes / "launches").open("a") as launches:
        print(json.dumps(note), file=launches)
    print("Starting with", *sys.argv[-4:], flush=True)
    if (notes / "fail").exists():
        sys.exit("RuntimeError: out of memory\nGoodbye")
    if (notes / "hang").exists():
        scheduler.wait()
    StandIn((given.api_key, given.admin_api_key), int(given.port))
    scheduler.wait()


def write_weights(folder, logprob, base=None):
    from harness_s.engines.protocol import Weights
    from harness_s.events.types import Probe

    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"vocab_size": 100, "max_position_embeddings": CONTEXT}))
    (folder / "logprob").write_text(str(logprob))
    return Weights(folder.name, folder, base, Probe(ids=(1, 2, 3), logprobs=(logprob, logprob)))
