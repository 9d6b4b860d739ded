# From the root of a clone:  docker build -f docs/chart/Dockerfile -t REGISTRY/gpudoctor .
# No CUDA image is needed, since the driver's libraries come from the node.
ARG BASE=python:3.12-slim
FROM $BASE
COPY setup.cfg pyproject.toml README.md /src/
COPY gpudoctor /src/gpudoctor
# The agent needs NCCL only to repeat an NCCL test that has failed. To have it:
#   --build-arg NCCL=nvidia-nccl-cu12
ARG NCCL=
RUN python3 -m pip install --no-cache-dir '/src[kubernetes]' $NCCL && rm -r /src
ENTRYPOINT ["gpudoctor"]
