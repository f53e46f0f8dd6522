"""Track descriptions, from which a publisher creates its output streams."""

import io
from dataclasses import dataclass, field

import av
from av.container import OutputContainer
from av.stream import Stream

from undome.relay.spec import AudioFormat


@dataclass(frozen=True)
class EncodedTrack:
    """Video that has its parameter sets in every key frame."""

    codec: str
    size: tuple[int, int]

    def add_stream(self, container: OutputContainer) -> Stream:
        return container.add_mux_stream(self.codec, width=self.size[0], height=self.size[1])


@dataclass(frozen=True)
class CopiedTrack:
    """A camera's track. Equal ones can follow each other on one publishing connection."""

    identity: tuple[object, ...]
    _template: Stream = field(compare=False)
    audio: AudioFormat | None = None

    @classmethod
    def from_stream(cls, stream: Stream) -> CopiedTrack:
        # Copy it into a separate container, because the camera's may close while a publisher connects.
        template = av.open(io.BytesIO(), "w", "rtp").add_stream_from_template(stream, opaque=True)
        codec = stream.codec_context
        assert codec is not None
        if isinstance(codec, av.AudioCodecContext):
            audio = AudioFormat(codec.name, codec.sample_rate, codec.layout.nb_channels, codec.bit_rate)
            return cls((codec.name, codec.extradata), template, audio)
        return cls((codec.name,), template)

    def add_stream(self, container: OutputContainer) -> Stream:
        stream = container.add_stream_from_template(self._template, opaque=True)
        if isinstance(stream, av.VideoStream) and not stream.codec_context.width:
            # Short probing can leave the size unknown. The muxer requires one, but omits it for H.264 and H.265.
            stream.codec_context.width = stream.codec_context.height = 16
        return stream


@dataclass(frozen=True)
class TrackLayout:
    """The tracks of one publishing connection. Any change requires a new connection."""

    video: EncodedTrack | CopiedTrack
    audio: CopiedTrack | None
    variant: object = None  # such as a copied track's size: recorders keep a connection's initial parameters
