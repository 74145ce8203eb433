# SGLang compiles kernels as it runs, so it needs CUDA 13's nvcc, a C++ compiler and Python's headers.
FROM nvidia/cuda:13.0.3-devel-ubuntu24.04

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 CUDA_HOME=/usr/local/cuda PATH=/opt/harness-s/bin:$PATH
WORKDIR /src

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        build-essential libibverbs1 libnuma1 python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*

# SGLang pins its own torch and transformers. SGLANG_PYTHON in docker-compose.yml points here.
RUN python3 -m venv /opt/sglang && /opt/sglang/bin/pip install sglang==1.0.1

COPY constraints.txt .
RUN python3 -m venv /opt/harness-s && pip install --constraint constraints.txt torch

COPY . .
RUN pip install --constraint constraints.txt '.[train,valkey]'

# The same user as in the CPU image, since both write to the same volumes.
RUN useradd --create-home --uid 10001 harness \
    && install --directory --owner harness --group harness /runs /home/harness/.cache
USER harness
WORKDIR /runs
ENTRYPOINT ["harness-s"]
