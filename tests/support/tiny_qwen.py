"""Small random Qwen3 and Qwen3.5 models, in folders laid out as the published checkpoints are."""

import json

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
VISION = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
# Single tokens that the tokenizers do not flag as special.
MARKUP = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>"]

# The templates are our own, and treat turns, tool results and thinking as the published ones do.
_FIND_QUERY = r"""
{%- set query = namespace(at=none) %}
{%- for m in messages if m.role != 'system' %}
  {%- set text = shown(m) %}
  {%- set is_result = text.startswith('<tool_response>') and text.endswith('</tool_response>') %}
  {%- if m.role == 'user' and not is_result %}
    {%- set query.at = loop.index %}
  {%- endif %}
{%- endfor %}
"""
_TURNS = r"""
{%- for m in messages if m.role != 'system' %}
  {%- set text = shown(m) %}
  {%- if m.role == 'tool' %}
    {{- '<|im_start|>user' if loop.first or loop.previtem.role != 'tool' }}
    {{- '\n<tool_response>\n' + text + '\n</tool_response>' }}
    {{- '<|im_end|>\n' if loop.last or loop.nextitem.role != 'tool' }}
  {%- elif m.role == 'user' %}
    {{- '<|im_start|>user\n' + text + '<|im_end|>\n' }}
  {%- else %}
    {%- set parts = text.split('</think>') %}
    {%- set thought = parts[0].split('<think>')[-1].strip('\n') if parts[1:] else '' %}
    {%- set said = parts[-1].lstrip('\n') if parts[1:] else text %}
    {%- set is_current = query.at and loop.index > query.at %}
    {{- '<|im_start|>assistant\n' + reply(thought, said, is_current, loop.last) + '<|im_end|>\n' }}
  {%- endif %}
{%- endfor %}
"""
QWEN3_TEMPLATE = (
    r"""
{%- macro shown(m) %}{{ m.content }}{% endmacro %}
{%- macro reply(thought, said, is_current, is_last) %}
  {%- set thinks = is_current and (thought or is_last) %}
  {{- '<think>\n' + thought + '\n</think>\n\n' + said.lstrip('\n') if thinks else said }}
{%- endmacro %}
{%- set system = [shown(messages[0])] if messages[0].role == 'system' else [] %}
{%- if tools %}
  {%- set system = system + ['Tools:\n' + tools | map('tojson') | join('\n')
    + '\nTo use one:\n<tool_call>\n{"name": NAME, "arguments": OBJECT}\n</tool_call>'] %}
{%- endif %}
{{- '<|im_start|>system\n' + system | join('\n\n') + '<|im_end|>\n' if system }}
"""
    + _FIND_QUERY
    + _TURNS
    + r"""
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n' + ('<think>\n\n</think>\n\n' if enable_thinking is false else '') }}
{%- endif %}"""
)
QWEN35_TEMPLATE = (
    r"""
{%- macro shown(m) %}{{ m.content | trim }}{% endmacro %}
{%- macro reply(thought, said, is_current, is_last) %}
  {{- '<think>\n' + thought | trim + '\n</think>\n\n' + said if is_current else said }}
{%- endmacro %}
{%- set system = [shown(messages[0])] if messages[0].role == 'system' else [] %}
{%- if tools %}
  {%- set system = ['Tools:\n' + tools | map('tojson') | join('\n') + '\nTo use one:\n<tool_call>\n'
    + '<function=NAME>\n<parameter=KEY>\nVALUE\n</parameter>\n</function>\n</tool_call>']
    + system | select | list %}
{%- endif %}
{{- '<|im_start|>system\n' + system | join('\n\n') + '<|im_end|>\n' if system }}
"""
    + _FIND_QUERY
    + "{{- raise_exception('The conversation asks nothing.') if not query.at }}"
    + _TURNS
    + r"""
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n<think>\n' + ('\n</think>\n\n' if enable_thinking is false else '') }}
{%- endif %}"""
)

_SIZES = {
    "vocab_size": 384,  # padded beyond the tokenizer's, as in the published models
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 8192,
    "initializer_range": 0.1,  # large enough for the context to matter
    "tie_word_embeddings": True,
}


def save_tiny_qwen3(folder, seed):
    import torch
    from transformers import GenerationConfig, Qwen3Config, Qwen3ForCausalLM

    ids = _save_tokenizer(folder, QWEN3_TEMPLATE)
    torch.manual_seed(seed)
    config = Qwen3Config(
        **_SIZES, num_hidden_layers=2, bos_token_id=ids["<|endoftext|>"], eos_token_id=ids["<|im_end|>"]
    )
    model = Qwen3ForCausalLM(config)
    model.generation_config = GenerationConfig(eos_token_id=[ids["<|im_end|>"], ids["<|endoftext|>"]])
    model.save_pretrained(folder)
    return folder


def save_tiny_qwen35(folder, seed):
    """Like the smaller published ones it has no generation_config.json, and its shards have odd names."""
    import torch
    from safetensors.torch import save_file
    from transformers import Qwen3_5Config, Qwen3_5ForConditionalGeneration

    ids = _save_tokenizer(folder, QWEN35_TEMPLATE)
    torch.manual_seed(seed)
    config = Qwen3_5Config(
        architectures=["Qwen3_5ForConditionalGeneration"],
        text_config=_SIZES | _HYBRID | {"eos_token_id": ids["<|endoftext|>"]},
        vision_config=_VISION_TOWER,
        tie_word_embeddings=True,
        vision_start_token_id=ids["<|vision_start|>"],
        vision_end_token_id=ids["<|vision_end|>"],
        image_token_id=ids["<|image_pad|>"],
        video_token_id=ids["<|video_pad|>"],
    )
    config.save_pretrained(folder)
    tensors = Qwen3_5ForConditionalGeneration(config).state_dict()
    del tensors["lm_head.weight"]
    for name, tensor in tensors.items():
        if name.endswith("A_log"):  # so that the recurrent state lasts for more than a few tokens
            tensor.uniform_(-5, -2)
    tensors |= {"mtp.fc.weight": torch.randn(64, 128), "mtp.norm.weight": torch.randn(64)}

    shard = "model.safetensors-00001-of-00001.safetensors"
    save_file(tensors, folder / shard, metadata={"format": "pt"})
    size = sum(tensor.nbytes for tensor in tensors.values())
    index = {"metadata": {"total_size": size}, "weight_map": dict.fromkeys(tensors, shard)}
    images = _PROCESSOR | {"image_processor_type": "Qwen2VLImageProcessorFast"}
    videos = _PROCESSOR | {"video_processor_type": "Qwen3VLVideoProcessor"}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "preprocessor_config.json").write_text(json.dumps(images))
    (folder / "video_preprocessor_config.json").write_text(json.dumps(videos))
    return folder


_HYBRID = {
    "dtype": "float32",
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "full_attention_interval": 4,
    "attn_output_gate": True,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "mamba_ssm_dtype": "float32",
    "mlp_only_layers": [],
    "mtp_num_hidden_layers": 1,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10_000_000,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [2, 1, 1],
    },
}
_VISION_TOWER = {
    "depth": 1,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_heads": 1,
    "out_hidden_size": 64,
    "num_position_embeddings": 16,
    "deepstack_visual_indexes": [],
}
_PROCESSOR = {
    "processor_class": "Qwen3VLProcessor",
    "size": {"shortest_edge": 4096, "longest_edge": 65536},
    "patch_size": 16,
    "temporal_patch_size": 2,
    "merge_size": 2,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
}


def _save_tokenizer(folder, template):
    """Gives the id of each token."""
    from transformers import Qwen2Tokenizer

    text = "system user assistant say the word hello name arguments function parameter </>\n\n a\n\n"
    trained = Qwen2Tokenizer().train_new_from_iterator([text] * 4, vocab_size=320, show_progress=False)
    trained.add_special_tokens({"eos_token": "<|im_end|>", "extra_special_tokens": SPECIAL + VISION})
    trained.add_tokens(MARKUP)
    trained.chat_template = template
    trained.save_pretrained(folder)
    trained.backend_tokenizer.model.save(str(folder))  # vocab.json and merges.txt
    return trained.get_vocab()
