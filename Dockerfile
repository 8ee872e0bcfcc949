# Targets: `service` runs the server, the migrations or a CPU worker; `gpu-worker` adds CUDA's compiler.

FROM python:3.11-slim-bookworm AS installed
RUN python -m venv /opt/kernelgate
WORKDIR /source
COPY requirements.txt pyproject.toml README.md ./
COPY kernelgate kernelgate
COPY app app
COPY worker worker
COPY migrations migrations
# As constraints, the pins bring none of the tests' packages.
RUN /opt/kernelgate/bin/pip install --no-cache-dir --constraint requirements.txt '.[cuda]'

FROM python:3.11-slim-bookworm AS base
# Submissions build C++ extensions, and Triton builds its launchers.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --create-home kernelgate && install --directory --owner kernelgate /locks
COPY --from=installed /opt/kernelgate /opt/kernelgate
ENV PATH=/opt/kernelgate/bin:$PATH KERNELGATE_LOG_FORMAT=json KERNELGATE_LOCK_DIR=/locks
USER 10001
WORKDIR /home/kernelgate
ENTRYPOINT ["kernelgate"]

# The major version must be that of the CUDA libraries which the pinned torch brings.
FROM nvidia/cuda:13.0.1-devel-ubuntu22.04 AS cuda

FROM base AS gpu-worker
COPY --from=cuda /usr/local/cuda-13.0 /usr/local/cuda
ENV CUDA_HOME=/usr/local/cuda PATH=$PATH:/usr/local/cuda/bin NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["worker", "--gpu", "0"]

FROM base AS service
EXPOSE 8000
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
