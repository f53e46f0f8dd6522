# Every setting that this release has, none at its default.
rtsp: {host: 0.0.0.0, port: 9654}
http: {host: "::", port: 9680}
auth: {username: nvr, password: "${UNDOME_TEST_PASSWORD}"}
backend: cpu
model: model
mediamtx: bin/mediamtx
cameras:
  lobby:
    url: rtsp://camera.example/stream1
    username: viewer
    password: 'p@ss #1'
    transport: udp
    mode: always
    strength: 0.8
    model: model
    untouched: [[0, 0, 0.4, 0.08]]
    codecs: software
    no_signal_s: 30
    encoder: {codec: h265, preset: fast, crf: 28, bitrate: 4M, keyframe_s: 1, height: 720, fps: 10}
    sub: {height: 240, fps: 5}
    publish: rtsp://publisher:secret@nvr.example:8554/lobby
    publish_raw: rtsp://nvr.example:8554/lobby-raw
