# From the repository's root: docker build -f cluster/Dockerfile -t cxr-orchestrator .
#
# Ray's own image sets HOME, under which the launcher mounts the token, and searches
# /usr/local/nvidia/lib64, where GKE mounts libcuda. It also holds boto3, ssh, rsync and wget.
# Its CPU variant is enough, because PyTorch's wheels bring the CUDA libraries.
ARG RAY_VERSION=2.61.0
FROM rayproject/ray:${RAY_VERSION}-py311-cpu
ARG RAY_VERSION

# For an older GPU or driver: see "PyTorch builds" in docs/cluster.md.
ARG TORCH_INDEX=""
RUN pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch torchvision

COPY pyproject.toml README.md /opt/cxr-orchestrator/
COPY orchestrator /opt/cxr-orchestrator/orchestrator
COPY search_spaces /opt/cxr-orchestrator/search_spaces
# pip upgrades some of the image's packages. If that breaks one, the build fails, and not a node.
RUN pip install --no-cache-dir /opt/cxr-orchestrator "ray==${RAY_VERSION}" \
    && python -c "import boto3, ray.data, ray.train.torch, ray.tune, sklearn, timm"

# This file keeps a Ray head from probing for cloud metadata.
RUN echo '{}' > "$HOME/ray_bootstrap_config.yaml"
# Otherwise Docker makes the token's folder, as root.
RUN mkdir -p "$HOME/.ray"
ENV RAY_USAGE_STATS_ENABLED=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
