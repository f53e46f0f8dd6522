# undome on an NVIDIA GPU in an x86 host. Use it as compose.yaml says.

services:
  undome:
    extends: {file: compose.yaml, service: undome}
    image: undome:gpu
    build:
      args:
        EXTRAS: nvidia
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu, compute, video, utility]}

volumes:
  undome:
