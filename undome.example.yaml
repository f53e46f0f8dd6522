# Every setting of undome, each at its default. Run it with: undome serve undome.yaml
#
# Saving this file while undome runs applies changes under `cameras` and `defaults`, and disturbs only the cameras that
# changed. Other changes need a restart. A bad edit is reported in the log and on the dashboard, and the old config stays.
#
# ${NAME} stands for an environment variable; write $${NAME} for those characters themselves.
# Put a value with symbols in single quotes. Paths are relative to this file.

# Where recorders read the streams. 0.0.0.0 listens on every address of this machine.
rtsp:
  host: 127.0.0.1
  port: 8654

# The dashboard and the API.
http:
  host: 127.0.0.1
  port: 8680

# For both RTSP and HTTP. Listening beyond loopback always needs a password: if none is set, one is generated once,
# and `undome urls` shows it. It takes A-Z, a-z, 0-9 and !$()*+.;<=>[]^_-{}@#&
auth:
  username: undome
  # password: ${UNDOME_PASSWORD}
  # password_file: /run/secrets/undome

  # For changing settings on the dashboard or over HTTP, which the recorders' password may not do. It is needed whenever
  # a password is, and is generated if it is not set. It takes any characters.
  # admin_password: ${UNDOME_ADMIN_PASSWORD}
  # admin_password_file: /run/secrets/undome-admin

# When each camera had glare, with a still of each time.
history:
  # 0 keeps nothing, and deletes what was kept.
  days: 30
  # For all cameras together. Beyond it, the oldest stills go first.
  megabytes: 200

# auto takes the fastest that works, of tensorrt, cuda, torch and cpu. One that is named must work.
backend: auto

# A folder from `undome train` or `undome export`, in place of the shipped model.
# model: my-model

# MediaMTX 1.17.1. Without this it is looked for on PATH, and else installed once into the cache.
# mediamtx: /usr/local/bin/mediamtx

# Any setting of a camera, for every camera that does not have its own. Not url, publish, publish_raw or onvif.
# defaults: {strength: 0.9, username: viewer, password: "${CAMERA_PASSWORD}"}

cameras:
  # The name is the stream's path: rtsp://HOST:8654/lobby. It takes A-Z, a-z, 0-9, - and _
  lobby:
    url: rtsp://camera.example/stream1

    # These take any characters, as they are, and win over a login in the URL.
    # username: viewer
    # password: ${LOBBY_PASSWORD}
    # password_file: /run/secrets/lobby

    # tcp, or udp for a camera that refuses it.
    transport: tcp

    # auto removes a ring when the model is sure of one. always skips that test. off removes nothing.
    mode: auto

    # How much of the reflection to remove, from 0 to 1.
    strength: 1

    # Learn how each view looks when it is clear, and remove the veil that sun or infrared light puts over it.
    veils: true

    # A model for this camera alone, such as one that `undome train` fitted to its dome.
    # model: my-run/model

    # Areas that the filter leaves alone, in shares of the picture. It is easiest to draw them on the dashboard.
    # Each is [left, top, right, bottom], or a polygon of up to 100 corners, each [x, y].
    # For example, a clock in the top left corner and a triangle: [[0, 0, 0.4, 0.08], [[0.5, 0.6], [0.7, 0.9], [0.3, 0.9]]]
    untouched: []

    # auto uses NVDEC, NVENC and Quick Sync once they have passed a check. software never does.
    codecs: auto

    # How many seconds readers see "no signal" when the camera is away. Then the stream closes, so that the recorder
    # raises its video-loss alarm.
    no_signal_s: 10

    # Send the camera's own packets while there is no glare, if they fit the settings below. false always encodes.
    passthrough: true

    encoder:
      # h264, h265, or camera for whichever of those the camera sends. Only that codec can pass through.
      codec: h264
      # From ultrafast, through superfast, veryfast, faster, fast and medium, to slow: more CPU for fewer bits.
      preset: superfast
      # A constant quality, from 1 to 51. Lower is better and larger. Unless it is set, undome starts at 22, and goes
      # higher to stay within twice the camera's bit rate, as long as that keeps 40 dB.
      # crf: 22

      # The rest are limits too. A camera that exceeds one is always encoded.
      # A bit rate to hold, in place of constant quality.
      # bitrate: 4M
      # Seconds between key frames. Unless it is set, the encoder makes one every 2 s, and the camera's own may be rarer.
      # keyframe_s: 2
      # The most rows and frames a second. Neither is ever raised above the camera's.
      # height: 720
      # fps: 10

    # A smaller copy at /lobby/sub, cleaned with the same layer. It takes the encoder's settings; its height is 360.
    # `sub: off` does without one that `defaults` gives.
    # sub: {height: 360, fps: 5}

    # Also publish the cleaned stream, or the camera's own, to your MediaMTX or go2rtc.
    # publish: rtsp://publisher:${PUBLISH_PASSWORD}@nvr.example:8554/lobby
    # publish_raw: rtsp://publisher:${PUBLISH_PASSWORD}@nvr.example:8554/lobby-raw

    # Appear to recorders as an ONVIF camera. Each camera needs a port of its own.
    # onvif:
    #   port: 8701
    #   host: 0.0.0.0   # that of rtsp unless it is set
    #   camera: http://camera.example/onvif/device_service   # to pass on PTZ, imaging and events
