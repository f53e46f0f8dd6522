# undome on the CPU. For one camera:
#
#   UNDOME_CAMERA_URL=rtsp://USER:PASSWORD@CAMERA/stream docker compose -f docker/compose.yaml up -d
#   docker compose -f docker/compose.yaml exec undome undome urls
#
# For more, write undome.yaml into a directory named config beside this file, and enable the two lines below.

services:
  undome:
    image: undome:cpu
    build:
      context: ..
      dockerfile: docker/Dockerfile
    # command: serve /config/undome.yaml
    environment:
      - UNDOME_CAMERA_URL
      - UNDOME_CAMERA_USERNAME
      - UNDOME_CAMERA_PASSWORD
      - UNDOME_PASSWORD
      - UNDOME_ADMIN_PASSWORD
    ports:
      - "8654:8654"
      - "8680:8680"
    volumes:
      - undome:/data
      # - ./config:/config:ro
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

volumes:
  undome:
