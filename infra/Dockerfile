# One image for the head, the workers and the submitter, which must all run the same gemm-farm.
#
# For driver 580 or newer:
#   docker build -f infra/Dockerfile -t gemm-farm .
# For an older driver:
#   docker build -f infra/Dockerfile -t gemm-farm --build-arg CUDA=cuda12 .
#
# The CUDA libraries are installed as wheels. The NVIDIA Container Toolkit mounts the host's driver.
FROM python:3.12-slim-trixie

ARG CUDA=cuda13

# KubeRay's health probes may call wget.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 farm

COPY pyproject.toml README.md /src/
COPY farm /src/farm
COPY dashboards /src/dashboards
COPY jobs /src/jobs
# hadolint ignore=DL3013
RUN pip install --no-cache-dir "/src[${CUDA},cluster]"

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0

USER 1000
WORKDIR /home/farm
RUN farm init

CMD ["farm", "--help"]
