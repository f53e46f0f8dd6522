"""The process that publishes a clip to an RTSP server, in a loop and in real time."""

import itertools
import time
from dataclasses import dataclass
from pathlib import Path

import av

from undome.config.address import RtspAddress
from undome.media.packets import TICKS_PER_S, EncodedPacket
from undome.media.timing import IntervalTimer
from undome.parent import Parent
from undome.relay.publisher import Publisher
from undome.relay.tracks import CopiedTrack, TrackLayout


@dataclass(frozen=True)
class Playback:
    clip: Path
    address: RtspAddress


def _read_clip(clip: Path) -> tuple[TrackLayout, list[EncodedPacket]]:
    """Each packet's `arrived_s` is its send time within the clip."""
    with av.open(str(clip)) as container:
        video = container.streams.video[0]
        audio = next(iter(container.streams.audio), None)
        packets = []
        for packet in container.demux(*filter(None, (video, audio))):
            if times_s := [
                float(timestamp * packet.time_base) for timestamp in (packet.dts, packet.pts) if timestamp is not None
            ]:
                ticks = round(times_s[-1] * TICKS_PER_S)
                packets.append(
                    EncodedPacket(bytes(packet), ticks, packet.is_keyframe, times_s[0], packet.stream is audio)
                )
        return TrackLayout(CopiedTrack.from_stream(video), CopiedTrack.from_stream(audio) if audio else None), packets


def run_playback(playback: Playback, parent: Parent) -> None:
    layout, packets = _read_clip(playback.clip)
    video_ticks = sorted(packet.ticks for packet in packets if not packet.is_audio)
    loop_ticks = (
        (video_ticks[-1] - video_ticks[0]) * len(video_ticks) // (len(video_ticks) - 1)
        if len(video_ticks) > 1
        else TICKS_PER_S // 5
    )
    publisher = Publisher("simulated camera", playback.address)
    report_timer = IntervalTimer(1)
    start_s = time.monotonic() - packets[0].arrived_s
    for offset_ticks in itertools.count(step=loop_ticks):
        for packet in packets:
            time.sleep(max(0.0, start_s + offset_ticks / TICKS_PER_S + packet.arrived_s - time.monotonic()))
            publisher.send_packet(
                layout, packet._replace(ticks=packet.ticks + offset_ticks, arrived_s=time.monotonic())
            )
            if publisher.is_connected and report_timer.is_due(time.monotonic()):
                parent.send_report(True)
