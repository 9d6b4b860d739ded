# From the root of a clone:  docker build -f docs/examples/Dockerfile -t gpudoctor .
# No CUDA image is needed: the container runtime supplies the driver's libraries.
FROM python:3.12-slim
COPY setup.cfg pyproject.toml README.md /src/
COPY gpudoctor /src/gpudoctor
# NCCL is for the test between GPUs. This build runs on any driver from R525 on.
RUN pip install --no-cache-dir '/src[prometheus]' nvidia-nccl-cu12 && rm -r /src
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65534
ENTRYPOINT ["gpudoctor"]
