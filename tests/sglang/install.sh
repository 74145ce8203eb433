#!/bin/bash
# Usage: install.sh VENV
# SGLang 1.0.1 on an AVX2 CPU, for tests only: its Python code without its compiled kernels.
set -euo pipefail
venv=$1
install() { "$venv/bin/pip" install --quiet --no-compile "$@"; }

"${PYTHON:-python3}" -m venv "$venv"
install torch==2.13.0 transformers==5.19.0 aiohttp fastapi 'uvicorn>=0.51' uvloop pyzmq msgspec \
  'meteorjson<4,>=3.13.0' psutil pybase64 pydantic python-multipart requests setproctitle pillow numpy scipy \
  einops openai==2.8.0 openai-harmony==0.0.4 partial_json_parser prometheus-client IPython sentencepiece \
  tiktoken compressed-tensors==0.18.0 gguf xxhash blake3 zstandard apache-tvm-ffi==0.1.11 triton interegular \
  dill jsonschema protobuf soundfile python-dateutil watchfiles
install --no-deps sglang==1.0.1 xgrammar==0.2.9 torchvision==0.28.0

packages=$("$venv/bin/python" -c 'import site; print(site.getsitepackages()[0])')
# torchvision is only imported, and its compiled operators do not load with this torch.
: > "$packages/torchvision/_meta_registrations.py"
# The LoRA code pins memory, which takes a GPU.
find "$packages/sglang/srt/lora" -name '*.py' \
  -exec sed -i 's/pin_memory=True/pin_memory=False/; s/\.pin_memory()//' {} +
cp "$(dirname "$0")/sgl_kernel.py" "$packages/"
