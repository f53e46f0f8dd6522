#!/usr/bin/env bash
# Builds the CPU image from the Dockerfile with no Docker engine and no registry, then runs check_image.py inside it.
# Needs root, buildah, debootstrap, micromamba, and MediaMTX on PATH or in undome's cache.
#
#   docker/check-image.sh [OPTIONS FOR buildah build]
#
# DEBIAN_MIRROR names another mirror for debootstrap. Options such as --volume can give the build a pip.conf.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
chmod 755 "$work"
trap 'rm -rf "$work"' EXIT
buildah() { command buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs "$@"; }

image_of() {
    local container
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$2" "$3"
    buildah commit --quiet --rm "$container" "localhost/$1"
}

debootstrap --variant=minbase bookworm "$work/debian" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} >/dev/null
image_of debian "$work/debian" /
micromamba create -y -q -p "$work/python" --relocate-prefix /usr/local --override-channels -c conda-forge python=3.14
image_of python "$work/python" /usr/local
image_of mediamtx "$(command -v mediamtx || echo "${XDG_CACHE_HOME:-$HOME/.cache}/undome/mediamtx-1.17.1")" /mediamtx

buildah build --isolation chroot --format docker --pull-never --file docker/Dockerfile --tag undome:cpu \
    --build-arg BASE=localhost/debian --build-arg PYTHON_IMAGE=localhost/python \
    --build-arg MEDIAMTX_IMAGE=localhost/mediamtx "$@" .
buildah images undome:cpu

install -d -o 10001 -g 10001 "$work/data"
buildah run --isolation chroot --volume "$work/data:/data" --volume "$PWD/docker/check_image.py:/check.py:ro" \
    "$(buildah from --pull-never localhost/undome:cpu)" -- python3 /check.py
