# undome with Quick Sync, on an Intel host. Use it as compose.yaml says, with the number of the group that owns the GPU:
#
#   export RENDER_GROUP=$(stat -c %g /dev/dri/renderD128)

services:
  undome:
    extends: {file: compose.yaml, service: undome}
    image: undome:intel
    build:
      args:
        PACKAGES: intel-media-va-driver libmfx-gen1.2
    devices: ["/dev/dri:/dev/dri"]
    group_add: ["${RENDER_GROUP:-video}"]

volumes:
  undome:
