# For a server or workstation with an NVIDIA GPU and a CUDA 13 driver. A Jetson uses install-jetson instead.
#   docker build -f deploy/Dockerfile -t vedette .
# It serves on loopback, so for clients on this machine it shares the host's network:
#   docker run --gpus all -v "$PWD/BUNDLE:/bundle:ro" -v vedette-cache:/cache --network host vedette
# For other machines, give it keys from `vedette keys`, and run it as their owner:
#   docker run --gpus all -v "$PWD/BUNDLE:/bundle:ro" -v vedette-cache:/cache -p 5555:5555 \
#     -v "$PWD/keys/server:/keys:ro" --user "$(id -u)" vedette serve /bundle --keys /keys --in router+bind:tcp://0.0.0.0:5555

FROM nvidia/cuda:13.0.1-devel-ubuntu24.04 AS build
# Ubuntu withdraws superseded packages, so pinning them would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/vedette
WORKDIR /source
COPY pyproject.toml setup.py README.md LICENSE ./
COPY vedette vedette
RUN /opt/vedette/bin/pip install --no-cache-dir ".[cuda,mqtt]" "cuda-bindings==13.0.*" "tensorrt-cu13==10.16.1.11"

FROM nvidia/cuda:13.0.1-runtime-ubuntu24.04
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-log-init --create-home vedette \
    && install -d -m 1777 /cache
COPY --from=build /opt/vedette /opt/vedette
ENV PATH=/opt/vedette/bin:$PATH VEDETTE_CACHE=/cache NUMBA_CACHE_DIR=/cache/numba
USER 10001
# Engines are built for the GPU at the first start, and kept here.
VOLUME /cache
EXPOSE 5555 5556
ENTRYPOINT ["vedette"]
CMD ["serve", "/bundle"]
