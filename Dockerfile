# PyTorch's wheels carry the CUDA libraries, so a plain Python image serves with `--gpus all` and without.
ARG BASE=python:3.12-slim
FROM ${BASE}

# Triton compiles a small C launcher the first time that it runs a kernel.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

COPY . /src
RUN python3 -m venv /opt/mlpkit \
    && /opt/mlpkit/bin/pip install --no-cache-dir /src \
    && rm -rf /src

# The home folder holds downloads and compiled kernels. It is open to all, so that `--user` can name anyone.
RUN useradd --uid 1000 --create-home mlpkit \
    && chmod 1777 /home/mlpkit \
    && install -d -m 1777 /work
ENV PATH=/opt/mlpkit/bin:$PATH HOME=/home/mlpkit USER=mlpkit NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /work

EXPOSE 6006
CMD ["mlpkit", "--help"]
