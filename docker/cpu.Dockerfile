FROM python:3.11-slim-trixie

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
WORKDIR /src

# PyPI's torch brings gigabytes of CUDA libraries. This one satisfies the same pin, so pip keeps it below.
COPY constraints.txt .
RUN pip install --constraint constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch

COPY . .
RUN pip install --constraint constraints.txt '.[train,valkey]'

# A new volume takes its owner from the folder that it covers.
RUN useradd --create-home --uid 10001 harness \
    && install --directory --owner harness --group harness /runs /home/harness/.cache
USER harness
WORKDIR /runs
ENTRYPOINT ["harness-s"]
