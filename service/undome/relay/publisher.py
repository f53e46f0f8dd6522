"""Publishes one stream to an RTSP server, from a thread that is the connection's only user."""

import logging
import threading
import time
from contextlib import suppress

import av

from undome.config.address import RtspAddress
from undome.media.packets import TICK, TICKS_PER_S, EncodedPacket
from undome.media.timing import MAX_REORDER_S
from undome.relay import rtsp_probe
from undome.relay.packet_queue import PacketQueue
from undome.relay.tracks import TrackLayout

log = logging.getLogger(__name__)

TIMEOUT_S = 3
RETRY_S = 0.5
READER_RECONNECT_S = 1.0  # lets readers that a layout change disconnected reconnect before the first key frame
IDLE_TIMEOUT_S = 9  # MediaMTX drops a publisher that is idle for 10 s, and writes would still appear to succeed
DTS_LEAD_TICKS = round(MAX_REORDER_S * TICKS_PER_S)
MUXER_OPTIONS = {
    "rtsp_transport": "tcp",
    "timeout": str(TIMEOUT_S * 1_000_000),  # PyAV's own timeout does not cover writes
    "max_interleave_delta": "1",  # otherwise an idle audio track stalls the video
    "pkt_size": "1400",  # otherwise MediaMTX fragments every packet again
}


class PublisherConnection:
    def __init__(
        self, label: str, address: RtspAddress, layout: TrackLayout, with_audio: bool, first_ticks: int
    ) -> None:
        self._label = label
        self.layout = layout
        self._container = av.open(address.url, "w", "rtsp", container_options=MUXER_OPTIONS)
        self._video = layout.video.add_stream(self._container)
        self._audio = layout.audio.add_stream(self._container) if layout.audio and with_audio else None
        self._container.start_encoding()
        self._origin_ticks = first_ticks - DTS_LEAD_TICKS
        self._last_dts = {False: -1, True: -1}

    def write_packet(self, packet: EncodedPacket) -> None:
        stream = self._audio if packet.is_audio else self._video
        if stream is None:
            return
        pts = packet.ticks - self._origin_ticks
        last_dts = self._last_dts[packet.is_audio]
        if packet.is_audio and pts <= last_dts + TICKS_PER_S // 2000:  # audio time can step back at an RTCP report
            return
        # RTP carries no DTS. A video DTS well before the audio's avoids the muxer's interleaving delay.
        dts = pts if packet.is_audio else max(pts - DTS_LEAD_TICKS, last_dts + 1)
        av_packet = av.Packet(packet.data)
        av_packet.stream = stream
        av_packet.time_base = TICK
        av_packet.is_keyframe = packet.is_keyframe
        av_packet.pts = max(pts, dts)
        av_packet.dts = dts
        self._last_dts[packet.is_audio] = dts
        try:
            self._container.mux_one(av_packet)
        except av.FFmpegError as error:
            if not packet.is_audio:
                raise
            self._audio = None  # an audio error must not interrupt the video
            log.warning(
                "%s: muxing audio failed (%s). Audio is off until the next connection", self._label, error.strerror
            )

    def close(self) -> None:
        with suppress(av.FFmpegError):
            self._container.close()


class Publisher:
    def __init__(self, label: str, address: RtspAddress) -> None:
        self.problem: str | None = None
        self._label = label
        self._address = address
        self._queue: PacketQueue[TrackLayout] = PacketQueue()
        self._connection: PublisherConnection | None = None
        self._is_disconnect_requested = False
        threading.Thread(target=self._publish_queue, daemon=True).start()

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def send_packet(self, layout: TrackLayout, packet: EncodedPacket) -> None:
        self._is_disconnect_requested = False
        self._queue.put(layout, packet)

    def disconnect(self) -> None:
        """Closes the connection until the next packet, which disconnects the stream's readers."""
        self._is_disconnect_requested = True

    def _publish_queue(self) -> None:
        last_video_s = retry_at_s = 0.0
        while True:
            item = self._queue.get(timeout_s=0.5)
            now_s = time.monotonic()
            if self._is_disconnect_requested or now_s - last_video_s > IDLE_TIMEOUT_S:
                self._close_connection()
            if item is None:
                continue
            layout, packet = item
            is_replacing = False
            if not packet.is_audio:
                last_video_s = now_s
                if is_replacing := bool(self._connection and self._connection.layout != layout):
                    self._close_connection()
            try:
                if not self._connection and packet.is_keyframe and not packet.is_audio and now_s >= retry_at_s:
                    self._connection = self._open_connection(layout, packet)
                    self.problem = None
                    time.sleep(READER_RECONNECT_S if is_replacing else 0)
                if self._connection:
                    self._connection.write_packet(packet)
            except (av.FFmpegError, OSError, ValueError) as error:
                reason = getattr(error, "strerror", None) or "the codec is not supported"
                self.problem = f"cannot publish to {self._address.server} ({reason}). Trying again."
                log.warning("%s: %s", self._label, self.problem)
                self._close_connection()
                retry_at_s = time.monotonic() + RETRY_S

    def _open_connection(self, layout: TrackLayout, first_packet: EncodedPacket) -> PublisherConnection:
        # PyAV holds the interpreter lock while it connects, so a server that hangs would stall the whole relay.
        if not rtsp_probe.is_responding(self._address, TIMEOUT_S):
            raise ConnectionError(0, "no response")
        if layout.audio:
            with suppress(av.FFmpegError, ValueError):
                return PublisherConnection(self._label, self._address, layout, True, first_packet.ticks)
        connection = PublisherConnection(self._label, self._address, layout, False, first_packet.ticks)
        if layout.audio:
            log.warning("%s: the server refused the camera's audio, so this stream has none", self._label)
        return connection

    def _close_connection(self) -> None:
        connection = self._connection
        self._connection = None
        if connection:
            connection.close()
