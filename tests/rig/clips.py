from fractions import Fraction

import av
import numpy as np

from undome_models.render.scene import DomeScene

SIZE = (640, 360)
FPS = 10
SCENE = DomeScene(SIZE)
AUDIO_RATES = {"aac": 16000, "pcm_mulaw": 8000, "pcm_alaw": 8000}


def render_images(seconds=2, ring=True, scene=SCENE, fps=FPS):
    return [
        (scene.render_reflected if ring else scene.render_clean)(index / fps) for index in range(round(seconds * fps))
    ]


def write_video(
    path,
    images=None,
    codec="libx264",
    pix_fmt="yuv420p",
    fps=FPS,
    audio=None,
    times=None,
    options=None,
    first_frame=0,
    no_b_frames=False,  # even where the header declares them
    **tags,
):
    """Encodes with PyAV alone, so that a test does not measure the product against itself."""
    images = render_images() if images is None else images
    with av.open(str(path), "w") as container:
        video = container.add_stream(codec, fps, width=images[0].shape[1], height=images[0].shape[0], pix_fmt=pix_fmt)
        video.codec_context.time_base = Fraction(1, 1000) if times else Fraction(1, fps)
        default_options = {"g": str(fps), "bf": "0"} | (
            {"crf": "16", "preset": "superfast"} if "x26" in codec else {"b": "8M"}
        )
        log_options = {"x265-params": "log-level=none:open-gop=0"} if codec == "libx265" else {}
        video.codec_context.options = default_options | log_options | (options or {})
        for name, value in tags.items():
            setattr(video.codec_context, name, value)
        audio_stream = container.add_stream(audio, AUDIO_RATES[audio], layout="mono") if audio else None
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "rgb24").reformat(
                format=pix_fmt,
                dst_colorspace="itu709" if tags.get("colorspace") == 1 else "itu601",
                dst_color_range="JPEG" if "yuvj" in pix_fmt or tags.get("color_range") == 2 else "MPEG",
            )
            frame.pts = times[index] if times else first_frame + index
            frame.time_base = video.codec_context.time_base
            if no_b_frames:
                frame.pict_type = av.video.frame.PictureType["P" if index % fps else "I"]
            container.mux(video.encode(frame))
            if audio_stream:
                container.mux(audio_stream.encode(_generate_tone(index, AUDIO_RATES[audio], fps)))
        for stream in filter(None, (video, audio_stream)):
            container.mux(stream.encode(None))
    return path


def _generate_tone(index, rate, fps):
    samples = np.arange(index * rate // fps, (index + 1) * rate // fps)
    frame = av.AudioFrame.from_ndarray(
        (np.sin(samples * 2 * np.pi * 440 / rate) * 9000).astype(np.int16)[None], "s16", "mono"
    )
    frame.sample_rate = rate
    frame.pts = int(samples[0])
    frame.time_base = Fraction(1, rate)
    return frame


def decode_frames(path):
    with av.open(str(path)) as container:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def read_packets(path, stream_type="video"):
    with av.open(str(path)) as container:
        return [
            (float(packet.pts * packet.time_base), bytes(packet))
            for packet in container.demux(**{stream_type: 0})
            if packet.size
        ]


def extract_slices(access_unit):
    """An Annex B unit's NAL units, except H.264's delimiters and parameter sets, which a server may add or drop."""
    units = (unit.rstrip(b"\0") for unit in access_unit.split(b"\0\0\1"))
    return tuple(unit for unit in units if unit and unit[0] & 0x1F not in (7, 8, 9))
