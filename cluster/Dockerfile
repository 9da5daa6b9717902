# From the repository's root: docker build -f cluster/Dockerfile -t cxr-orchestrator .
# PyTorch's wheels bring the CUDA libraries, so a GPU node needs only its driver.
FROM python:3.11-slim-bookworm

# KubeRay's probes call wget, and the Ray launcher needs ssh, rsync and boto3.
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/cxr-orchestrator
COPY pyproject.toml README.md ./
COPY orchestrator orchestrator
COPY search_spaces search_spaces
RUN pip install --no-cache-dir . boto3

RUN useradd --create-home --uid 1000 ray
USER ray
WORKDIR /home/ray
# This file keeps a Ray head from probing for cloud metadata.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
