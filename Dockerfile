# The image of every node:  docker build -t REGISTRY/raycap:0.1.0 .
# PyPI's torch for Linux carries its CUDA libraries, so the host gives only the driver.
FROM python:3.14-slim-bookworm

# `ray up` starts containers with `--runtime=nvidia` alone, which shows no GPU without these.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

# `ray up` copies files with rsync, the head reaches workers by SSH, and KubeRay probes with wget.
# torch sends some CUDA products to Triton, which compiles C as it runs.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/source
COPY requirements.txt .
RUN pip install --no-cache-dir -r requirements.txt
COPY pyproject.toml README.md ./
COPY raycap raycap
RUN pip install --no-cache-dir -r requirements.txt ".[serve,peft]"

# Away from the source, which would hide the copy that `raycap submit` ships.
WORKDIR /root
