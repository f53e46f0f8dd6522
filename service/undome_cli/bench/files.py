"""Compares `undome clean` and REST with only decoding and encoding the same files."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

from PIL import Image

from undome.cleaning.video import FILE_ENCODING, KEYFRAME_S
from undome.media import images
from undome_cli.bench.clips import Case, Clips
from undome_cli.bench.figures import Figure, measure_median_times
from undome_cli.bench.service_process import UNDOME, ServiceProcess
from undome_cli.simulator.camera import join_clips

IMAGE_COUNT = 24
CLIENT_COUNT = 4
MAX_REPEATED_LOOPS = 5
CODEC_ONLY_LABEL = "decoding and encoding"


def _run_command(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stdin=subprocess.DEVNULL)


def _reencode_image(data: bytes) -> None:
    image = images.decode_image(data)
    image.encode(image.rgb[:])


def write_jpegs(clips: Clips, case: Case) -> list[Path]:
    directory = clips.directory / f"pictures-{case.size[1]}-{case.ring}"
    if not directory.exists():
        directory.mkdir()
        for index, image in enumerate(islice(clips.generate_images(case), IMAGE_COUNT)):
            Image.fromarray(image).save(directory / f"{index}.jpg", quality=90)
    return sorted(directory.iterdir())


def measure_help() -> list[Figure]:
    return [Figure("undome --help", "s", measure_median_times(partial(_run_command, *UNDOME, "--help"), repeats=5)[0])]


def measure_video(clips: Clips, case: Case, loop_count: int) -> list[Figure]:
    label = f"clean, {loop_count * case.frame_count / case.fps:.0f} s of video, {case}"
    source = clips.directory / "long.ts"
    output = clips.directory / "cleaned.mp4"
    join_clips(source, [clips.get_path(case)] * loop_count)
    clean = partial(_run_command, *UNDOME, "clean", source, "-o", output, "--overwrite")
    if not shutil.which("ffmpeg"):
        clean_s, limit_s = measure_median_times(clean, partial(clean, "--mode", "off", "--no-passthrough"), repeats=1)
        return [Figure(label, "s", clean_s, limit_s, "--mode off")]
    keyframe_interval = round(KEYFRAME_S * case.fps)
    settings = f"-c:v libx264 -preset {FILE_ENCODING.preset} -crf {FILE_ENCODING.crf} -g {keyframe_interval}".split()
    ffmpeg = partial(_run_command, "ffmpeg", "-v", "error", "-y", "-i", source, *settings, output)
    copy = partial(_run_command, "ffmpeg", "-v", "error", "-y", "-i", source, "-c", "copy", output)
    clean_s, ffmpeg_s, copy_s = measure_median_times(
        clean, ffmpeg, copy, repeats=3 if loop_count <= MAX_REPEATED_LOOPS else 1
    )
    copy_figures = [] if case.ring else [Figure(label, "s", clean_s, copy_s, "ffmpeg -c copy")]
    return [Figure(label, "s", clean_s, ffmpeg_s, "ffmpeg"), *copy_figures]


def measure_images(clips: Clips, case: Case) -> list[Figure]:
    paths = write_jpegs(clips, case)
    label = f"{case.size[1]}p, {'ring' if case.ring else 'no ring'}"
    data = paths[0].read_bytes()
    single_s, directory_s, limit_s = measure_median_times(
        partial(_run_command, *UNDOME, "clean", paths[0], "-o", clips.directory / "cleaned.jpg"),
        partial(_run_command, *UNDOME, "clean", paths[0].parent, "-o", clips.directory / "cleaned", "--no-veils"),
        partial(_reencode_image, data),
        repeats=2,
    )
    with ServiceProcess(clips.directory, {}) as service, ThreadPoolExecutor(CLIENT_COUNT) as clients:
        service.wait_until_ready()
        post = partial(service.send_request, "/v1/clean")
        request_s, reencode_s = measure_median_times(partial(post, data), partial(_reencode_image, data), repeats=11)
        (concurrent_s,) = measure_median_times(lambda: list(clients.map(post, [data] * IMAGE_COUNT)), repeats=1)
    return [
        Figure(f"clean, one picture, {label}", "ms, with start-up", single_s * 1000, limit_s * 1000, CODEC_ONLY_LABEL),
        Figure(
            f"clean, a folder, {label}",
            "ms a further picture",
            (directory_s - single_s) * 1000 / (len(paths) - 1),
            limit_s * 1000,
            CODEC_ONLY_LABEL,
        ),
        Figure(f"REST, {label}", "ms a picture", request_s * 1000, reencode_s * 1000, CODEC_ONLY_LABEL),
        Figure(
            f"REST, {CLIENT_COUNT} clients, {label}",
            "ms a picture",
            concurrent_s * 1000 / IMAGE_COUNT,
            reencode_s * 1000,
            CODEC_ONLY_LABEL,
        ),
    ]
