"""Real SGLang servers on the CPU, from the environment that install.sh builds."""

import os
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx

from harness_s.engines.sglang.engine import SglangEngine
from harness_s.recipes.schema import Lora
from tests.support.commands import ROOT, wait_until

VENV = ROOT / "build" / "sglang"
KEYS = {"api_key": "key-to-sample", "admin_api_key": "key-to-change"}
LORA = [
    *("--enable-lora", "--lora-backend", "torch_native", "--max-lora-rank", "8"),
    *("--lora-target-modules", *Lora().target_modules),
]
LAUNCHING = {
    "python": str(VENV / "bin" / "python"),
    "gpus": [],
    "dtype": "float32",
    "memory_fraction": 0.5,
    "arguments": [
        *(
            "--attention-backend",
            "torch_native",
            "--grammar-backend",
            "none",
            "--lora-backend",
            "torch_native",
        ),
        *("--max-total-tokens", 8192, "--max-running-requests", 8, "--disable-overlap-schedule"),
    ],
    "environment": {
        "SGLANG_USE_CPU_ENGINE": 1,
        "TORCHDYNAMO_DISABLE": 1,
        "OMP_NUM_THREADS": 1,
        "PYTHONDONTWRITEBYTECODE": "",
    },
}


class Named:
    """A server that the user runs."""

    def __init__(self, url):
        self.url = url

    def engine(self, **options):
        return SglangEngine(**{"servers": self.url, **KEYS, "wait_seconds": 20, **options})

    def get(self, route):
        return httpx.get(self.url + route, headers=_bearer("api_key"), timeout=60, trust_env=False)

    def post(self, route, **body):
        headers = _bearer("admin_api_key")
        return httpx.post(
            self.url + route, json=body, headers=headers, timeout=60, trust_env=False
        ).raise_for_status()

    @property
    def version(self):
        return self.get("/model_info").json()["weight_version"]

    @property
    def adapters(self):
        return [model["id"] for model in self.get("/v1/models").json()["data"][1:]]

    @property
    def busy(self):
        """A server refuses to flush its cache while it has requests."""
        return httpx.post(
            f"{self.url}/flush_cache", headers=_bearer("admin_api_key"), timeout=60, trust_env=False
        ).is_error


@contextmanager
def serving(model, log, *flags):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = Path(__file__).with_name("serve.sh")
    command = [script, VENV, model, str(port), KEYS["admin_api_key"], "--api-key", KEYS["api_key"], *flags]
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True) as process,
    ):
        try:
            wait_until(lambda: process.poll() is not None or "ready to roll" in log.read_text())
            assert process.poll() is None, log.read_text()[-3000:]
            yield Named(f"http://127.0.0.1:{port}")
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def _bearer(key):
    return {"Authorization": f"Bearer {KEYS[key]}"}
