# undome beside Frigate, which keeps its own ports. Save Frigate's config from docs/recorders.md as
# frigate/config/config.yml beside this file. Then:
#
#   export UNDOME_CAMERA_URL=rtsp://CAMERA/substream UNDOME_CAMERA_USERNAME=viewer UNDOME_CAMERA_PASSWORD=... UNDOME_PASSWORD=...
#   docker compose -f docker/compose.frigate.yaml up -d

services:
  undome:
    extends: {file: compose.yaml, service: undome}

  frigate:
    image: ghcr.io/blakeblackshear/frigate:stable
    # Frigate stops at start-up if its config names a variable that is not set.
    environment:
      FRIGATE_CAMERA_PASSWORD: ${UNDOME_CAMERA_PASSWORD:-}
      FRIGATE_UNDOME_PASSWORD: ${UNDOME_PASSWORD:?set a password, which undome and Frigate will share}
    ports:
      - "8971:8971"
      - "8554:8554"
      - "8555:8555/tcp"
      - "8555:8555/udp"
    volumes:
      - ./frigate/config:/config
      - ./frigate/media:/media/frigate
    tmpfs: ["/tmp/cache:size=1g"]
    shm_size: 512mb
    stop_grace_period: 30s
    depends_on:
      undome: {condition: service_healthy}
    restart: unless-stopped

volumes:
  undome:
