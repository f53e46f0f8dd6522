# undome on a Jetson AGX Orin or Thor with JetPack 7.2.2 or later. Use it as compose.yaml says, with the number of the group that owns the GPU:
#
#   export RENDER_GROUP=$(getent group render | cut -d: -f3)
#
# Also set JETSON_BASE, to the image that brings TensorRT. docs/deploy.md says which.

services:
  undome:
    extends: {file: compose.yaml, service: undome}
    image: undome:jetson
    build:
      args:
        BASE: ${JETSON_BASE:?name an image that holds the libraries of TensorRT 11.4.1}
        EXTRAS: jetson
    runtime: nvidia
    environment:
      - NVIDIA_VISIBLE_DEVICES=all
    group_add: ["${RENDER_GROUP:-video}"]

volumes:
  undome:
