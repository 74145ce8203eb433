"""What `harness-s doctor` says of SGLang."""

import asyncio
import os

import anyio

from harness_s.engines.sglang.client import Abilities, Client, Refused, Unreachable
from harness_s.engines.sglang.launching import gpu_groups
from harness_s.engines.sglang.options import SglangOptions
from harness_s.findings import Finding
from harness_s.recipes.schema import Recipe

_ASK_VERSION = "import importlib.metadata as packages; print(packages.version('sglang'))"


async def of_named(client: Client, options: SglangOptions, recipe: Recipe | None) -> list[Finding]:
    try:
        await client.ready()
    except (Unreachable, Refused) as error:
        return [Finding(str(error), "start SGLang there, or correct the option 'servers'")]
    try:
        abilities = await client.abilities()
    except (Unreachable, Refused) as error:
        return [Finding(str(error), "set the option 'api_key' to the server's --api-key")]
    try:
        await client.check_admin_key()
    except (Unreachable, Refused) as error:
        keys = Finding(
            str(error), "start it with --admin-api-key, and set the option 'admin_api_key' to that"
        )
    else:
        keys = Finding(f"{client.url} answers, and accepts both keys")
    return [keys, *_of_abilities(client.url, abilities, options, recipe)]


def _of_abilities(url: str, has: Abilities, options: SglangOptions, recipe: Recipe | None) -> list[Finding]:
    window, lora = (recipe.sampling.context_window, recipe.trainer.lora) if recipe else (0, None)
    findings = [
        Finding(
            f"{url} holds {has.context} tokens",
            f"raise its --context-length or its memory to {window} tokens, or lower sampling.context_window"
            if has.context < window and not has.whole_context
            else None,
        ),
        Finding(
            f"{url} takes adapters up to rank {has.lora_rank}"
            if has.lora_rank
            else f"{url} takes no adapters",
            f"start it with --enable-lora --max-lora-rank {lora.rank} "
            f"--lora-target-modules {' '.join(lora.target_modules)}"
            if lora and has.lora_rank < lora.rank
            else None,
        ),
    ]
    if options.steps_aside and not has.frees_memory:
        findings.append(
            Finding(f"{url} cannot free its memory for a trainer", "start it with --enable-memory-saver")
        )
    return findings


async def of_launched(options: SglangOptions) -> list[Finding]:
    try:
        servers = Finding(f"SGLang servers to launch: {len(await asyncio.to_thread(gpu_groups, options))}")
    except Refused as error:
        servers = Finding(
            str(error), "use a host with GPUs, or correct the options 'gpus' and 'gpus_per_server'"
        )
    return [await _of_python(str(options.python), options.environment), servers]


async def _of_python(python: str, environment: dict[str, str]) -> Finding:
    remedy = "install sglang in an environment of its own, and set the option 'python' to its interpreter"
    try:
        answer = await anyio.run_process(
            [python, "-c", _ASK_VERSION], env=os.environ | environment, check=False
        )
    except OSError as error:
        return Finding(f"cannot run {python}: {error.strerror}", remedy)
    if answer.returncode:
        return Finding(f"{python} has no SGLang", remedy)
    return Finding(f"{python} has SGLang {answer.stdout.decode().strip()}")
