# undome's images. From the repository's root:
#
#   CPU      docker build -f docker/Dockerfile -t undome:cpu .
#   NVIDIA   docker build -f docker/Dockerfile -t undome:gpu --build-arg EXTRAS=nvidia .
#   Intel    docker build -f docker/Dockerfile -t undome:intel --build-arg PACKAGES="intel-media-va-driver libmfx-gen1.2" .
#   Jetson   docker build -f docker/Dockerfile -t undome:jetson --build-arg EXTRAS=jetson --build-arg BASE=$JETSON_BASE .
#   Training docker build -f docker/Dockerfile -t undome:train --target train .
#
# BASE is Debian 12, Ubuntu 24.04 or a later one. docs/deploy.md has the choices.

ARG BASE=debian:bookworm-slim
ARG PYTHON_IMAGE=python:3.14-slim-bookworm
ARG MEDIAMTX_IMAGE=bluenviron/mediamtx:1.17.1

FROM ${PYTHON_IMAGE} AS python
FROM ${MEDIAMTX_IMAGE} AS mediamtx

FROM ${BASE} AS base
# The bases' own Pythons are too old, and a Jetson has no choice of base.
COPY --from=python /usr/local /usr/local
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates libffi8 libsqlite3-0 tini \
 && ldconfig \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --groups video --home-dir /data undome \
 && install -d -o undome -g undome /data

FROM base AS build
ARG EXTRAS=""
RUN python3.14 -m venv /opt/undome
COPY . /source
RUN /opt/undome/bin/pip install --no-cache-dir -c /source/constraints-gpu.txt "/source${EXTRAS:+[$EXTRAS]}"

FROM build AS build-train
RUN /opt/undome/bin/pip install --no-cache-dir -c /source/constraints-gpu.txt "/source[train]"

FROM base AS runtime
COPY --from=mediamtx /mediamtx /usr/local/bin/mediamtx
# /data holds the TensorRT engines, the generated password and the references. Nothing else is written outside /tmp.
ENV PATH=/opt/undome/bin:$PATH \
    XDG_CACHE_HOME=/data/cache \
    XDG_STATE_HOME=/data/state \
    UNDOME_HOST=0.0.0.0 \
    NVIDIA_DRIVER_CAPABILITIES=compute,video,utility
WORKDIR /data
VOLUME /data
ENTRYPOINT ["tini", "--", "undome"]

FROM runtime AS train
# For `undome train --compile`.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends g++ \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build-train /opt/undome /opt/undome
USER 10001
CMD ["train", "--help"]

FROM runtime AS serve
ARG PACKAGES=""
RUN [ -z "$PACKAGES" ] || { apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $PACKAGES \
 && rm -rf /var/lib/apt/lists/*; }
COPY --from=build /opt/undome /opt/undome
COPY docker/healthcheck.py /opt/undome/healthcheck.py
# With no group named, the user keeps `video`, which gives access to a Jetson's GPU.
USER 10001
EXPOSE 8654 8680
HEALTHCHECK --interval=20s --timeout=5s --start-period=30s CMD ["python3", "/opt/undome/healthcheck.py"]
CMD ["serve"]
