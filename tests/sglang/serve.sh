#!/bin/bash
# Usage: serve.sh VENV MODEL_DIR PORT ADMIN_KEY [more flags]
export SGLANG_USE_CPU_ENGINE=1 SGLANG_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo
export HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 TORCHDYNAMO_DISABLE=1 SGLANG_MAMBA_CONV_DTYPE=float32
unset PYTHONDONTWRITEBYTECODE  # compiling takes half of a start
export SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE=file://$(mktemp -d)/ranks
exec "$1/bin/python" -m sglang.launch_server --model-path "$2" --host 127.0.0.1 --port "$3" --admin-api-key "$4" \
  --device cpu --dtype float32 --attention-backend torch_native --grammar-backend none \
  --disable-overlap-schedule --sleep-on-idle --mem-fraction-static 0.5 \
  --context-length 512 --max-total-tokens 4096 --max-running-requests 8 "${@:5}"
