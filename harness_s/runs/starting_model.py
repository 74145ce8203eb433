"""Finding the starting model, checking that we can train it, and pinning it."""

from pathlib import Path

from harness_s.errors import UserError
from harness_s.events.types import RunCreated, StartingModel
from harness_s.inputs import read_mapping, read_text
from harness_s.recipes.schema import Recipe
from harness_s.training.checkpoints import tokenizer_files, weights_digest
from harness_s.values import digest_of, sha256

_NEEDED = ["*.json", "*.safetensors", "*.jinja", "*.model", "merges.txt"]


def find(recipe: Recipe, created: RunCreated | None = None) -> tuple[Path, StartingModel]:
    """An existing run gets the revision that it pinned, unless the recipe now names another model."""
    pinned = created.model.revision if created and created.recipe.policy == recipe.policy else None
    folder = _locate(recipe.policy.hf_checkpoint, pinned or recipe.policy.revision)
    return folder, _pin(recipe, folder)


def _locate(name: str, revision: str | None) -> Path:
    """A local folder, or a download. A pinned revision that is already here needs no network."""
    if Path(name).is_absolute():
        if not Path(name).is_dir():
            raise UserError(f"policy.hf_checkpoint: there is no folder {name}")
        return Path(name)
    try:
        from huggingface_hub import snapshot_download, utils
    except ImportError as error:
        raise UserError("fetching a model needs the `train` extra: install harness-s[train]") from error
    utils.disable_progress_bars()  # type: ignore[attr-defined]
    try:
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=_NEEDED, ignore_patterns=["*/*"])
        )
    except Exception as error:  # the hub's errors have no common base
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"policy.hf_checkpoint: '{name}' is no folder, and fetching it failed: {reason}"
        ) from error


def _pin(recipe: Recipe, folder: Path) -> StartingModel:
    name = recipe.policy.hf_checkpoint
    config = read_mapping(folder / "config.json")
    _check_attention(name, config)
    if not any(folder.glob("*.safetensors")):
        raise UserError(f"the model {name} has no safetensors weights")
    try:
        digest = weights_digest(folder)
    except (ValueError, KeyError) as error:
        raise UserError(f"the weights of {name} are damaged") from error
    described = [folder / "config.json", *folder.glob("generation_config.json"), *tokenizer_files(folder)]
    native = "<tool_call>" in _chat_template(name, folder)
    if recipe.policy.tool_protocol == "native" and not native:
        raise UserError(
            f"the chat template of {name} has no <tool_call> format; set policy.tool_protocol to text"
        )
    window = recipe.sampling.context_window
    return StartingModel(
        name=name,
        revision=None if Path(name).is_absolute() else folder.name,
        weights_digest=digest,
        files_digest=digest_of([(file.name, sha256(file.read_bytes())) for file in described]),
        tool_protocol="native" if native and recipe.policy.tool_protocol != "text" else "text",
        context_window=min(window, config.get("max_position_embeddings", window)),
    )


def _check_attention(name: str, config: dict[str, object]) -> None:
    """Shared prefixes are computed once by masking, which is exact only for plain full attention."""
    layers = config.get("layer_types")
    windowed = config.get("sliding_window") and config.get("use_sliding_window", True)
    mixed = isinstance(layers, list) and set(layers) != {"full_attention"}
    if windowed or mixed or config.get("attn_logit_softcapping") or "text_config" in config:
        raise UserError(
            f"the model {name} is not supported: it must be text-only, with full attention in every layer"
        )


def _chat_template(name: str, folder: Path) -> str:
    if (folder / "chat_template.jinja").exists():
        return read_text(folder / "chat_template.jinja")
    if template := read_mapping(folder / "tokenizer_config.json").get("chat_template"):
        return str(template)
    raise UserError(f"the model {name} has no chat template; use an instruction-tuned checkpoint")
