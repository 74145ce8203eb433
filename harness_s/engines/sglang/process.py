"""One launched SGLang server's process tree, which cannot outlive the worker."""

import json
import logging
import os
import re
import secrets
import socket
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress

from pydantic import SecretStr

from harness_s.engines.sglang.client import Client

logger = logging.getLogger(__name__)

# The arguments come through a pipe, so that no process list shows the keys.
_MAIN = (
    "import json, runpy, sys; sys.argv[1:] = json.load(sys.stdin); "
    "runpy.run_module('sglang.launch_server', run_name='__main__', alter_sys=True)"
)
# However the worker ends, its end of this pipe closes. The guard then tidies, and kills its group.
_GUARD = ["sh", "-c", 'read _; rm -rf "$1"; kill -KILL 0', "guard"]
_KEPT_LINES, _SHOWN_LINES = 200, 20


class Process:
    def __init__(self, python: str, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        self.started = time.monotonic()
        port, self._keys = _free_port(), (secrets.token_hex(16), secrets.token_hex(16))
        self.client = Client(f"http://127.0.0.1:{port}", *map(SecretStr, self._keys))
        self._tail: deque[str] = deque(maxlen=_KEPT_LINES)
        self._scratch = tempfile.TemporaryDirectory(prefix="harness-s-sglang-")
        on_loopback = {
            "SGLANG_HOST_IP": "127.0.0.1",  # or it asks an outside address for its own
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{self._scratch.name}/ranks",
        }
        self._guard = subprocess.Popen([*_GUARD, self._scratch.name], stdin=subprocess.PIPE, process_group=0)
        try:
            self._server = subprocess.Popen(
                [python, "-P", "-c", _MAIN],
                env={**os.environ, **on_loopback, **environment},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                process_group=self._guard.pid,
            )
        except OSError:
            self._guard.communicate()
            raise
        address = ["--host", "127.0.0.1", "--port", str(port)]
        keys = ["--api-key", self._keys[0], "--admin-api-key", self._keys[1]]
        self._reader = threading.Thread(
            target=self._follow, args=([*arguments, *address, *keys],), daemon=True
        )
        self._reader.start()

    @property
    def alive(self) -> bool:
        return self._server.poll() is None

    def stop(self) -> None:
        """Blocks until the tree has gone, and its GPU memory with it."""
        self._guard.communicate()
        self._server.wait()
        self._reader.join(timeout=60)
        self._scratch.cleanup()

    def last_words(self) -> str:
        """The likely cause comes first, since the log keeps only the start of an error."""
        tail = list(self._tail)
        causes = [line for line in tail if re.search("(error|exception):", line, re.IGNORECASE)]
        return "\n".join([*causes[-1:], "Its output ends:", *tail[-_SHOWN_LINES:]])

    def _follow(self, arguments: Sequence[str]) -> None:
        assert self._server.stdin and self._server.stdout
        with suppress(BrokenPipeError), self._server.stdin as pipe:
            json.dump(arguments, pipe)
        with self._server.stdout as output:
            for line in output:
                self._tail.append(re.sub("|".join(self._keys), "<key>", line).rstrip()[:300])
                logger.debug("%s: %s", self.client.url, self._tail[-1])


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
