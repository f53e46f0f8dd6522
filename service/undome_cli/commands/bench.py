"""`undome bench` and `undome soak`."""

import itertools
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from undome_cli.commands.common import JsonOption, print_table, require_extra

if TYPE_CHECKING:
    from undome_cli.bench.clips import Case, Clips
    from undome_cli.bench.figures import Figure
    from undome_cli.simulator.camera import Cameras


class Part(StrEnum):
    BACKENDS = "backends"
    STREAM = "stream"
    ONSET = "onset"
    CHANGES = "changes"
    VIDEO = "video"
    PICTURES = "pictures"
    VEILS = "veils"
    START = "start"
    ENCODER = "encoder"
    ERRNET = "errnet"  # only when named: it takes minutes, and needs PyTorch


class Size(StrEnum):
    SMALL = "360p10"
    DETECT = "720p5"
    FULL_HD = "1080p30"
    FOUR_MEGAPIXELS = "1440p20"
    UHD = "2160p10"


class CameraCodec(StrEnum):
    H264 = "h264"
    H265 = "h265"


def _print_figures(figures: list[Figure], as_json: bool) -> None:
    if as_json:
        print(json.dumps(list(map(asdict, figures)), indent=2))
    else:
        print_table(
            ("What", "Figure", "undome", "Beside", "Ratio", "Which is"), [figure.format_row() for figure in figures]
        )


def _generate_cases(sizes: list[Size], codecs: list[CameraCodec]) -> Iterator[Case]:
    from undome_cli.bench.clips import Case

    for size, codec in itertools.product(sizes, codecs):
        rows, fps = map(int, size.split("p"))
        yield from (Case((rows * 16 // 9, rows), fps, ring, codec.value) for ring in (True, False))


def _measure_part(part: Part, cases: list[Case], cameras: Cameras, clips: Clips, seconds: float) -> Iterator[Figure]:
    from undome.config.schema import Encoding
    from undome.inference.model import Model
    from undome_cli.bench import backends, changes, encoder, files, onset, streams, veils
    from undome_models.render.scene import LOOP_S

    if part is Part.BACKENDS:
        yield from backends.measure_backends(Model.open(), seconds)
    elif part is Part.START:
        yield from files.measure_help() + streams.measure_start_up(cameras, clips, cases[0])
    elif part is Part.ERRNET:
        with require_extra("train"):
            from undome_cli.bench.published import measure_errnet
        yield from measure_errnet(clips, cases[0])
    elif part is Part.ENCODER and clips.scene:
        yield from encoder.measure_clip(f"{clips.scene.name} as it is", clips.scene, Encoding())
    for case in cases:
        if part is Part.STREAM:
            yield from streams.measure_stream(cameras, clips, case, seconds)
        elif part is Part.ONSET and case.ring:
            yield from onset.measure_onset(cameras, clips, case)
        elif part is Part.CHANGES and case.ring:
            yield from changes.measure_changes(cameras, clips, case)
        elif part is Part.VIDEO:
            yield from files.measure_video(clips, case, loop_count=max(1, round(seconds / LOOP_S)))
        elif part is Part.PICTURES:
            yield from files.measure_images(clips, case)
        elif part is Part.VEILS and not case.ring:
            yield from veils.measure_veils(clips, case, seconds)
        elif part is Part.ENCODER and not case.ring:
            yield from encoder.measure_encoder(clips, case)


def bench(
    only: Annotated[list[Part] | None, typer.Option(help="Time only this. Give it again for more.")] = None,
    size: Annotated[list[Size] | None, typer.Option(help="1080p30 unless set. Give it again for more.")] = None,
    codec: Annotated[list[CameraCodec] | None, typer.Option(help="The camera's: h264 unless set.")] = None,
    cameras: Annotated[
        int | None, typer.Option(min=1, max=256, help="Run this many cameras, and say how many fit.")
    ] = None,
    rings: Annotated[int, typer.Option(min=0, help="How many of those cameras have a ring.")] = 1,
    clip: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A video with no reflection, as the scene.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=1, help="How long each stream and video is.")] = 18,
    ringless: Annotated[bool, typer.Option(help="Also time scenes with no reflection.")] = True,
    as_json: JsonOption = False,
) -> None:
    """Time every interface beside its limit, on this box."""
    from undome_cli.bench.capacity import measure_capacity
    from undome_cli.bench.clips import Clips
    from undome_cli.simulator.camera import simulate_cameras

    cases = [
        case for case in _generate_cases(size or [Size.FULL_HD], codec or [CameraCodec.H264]) if case.ring or ringless
    ]
    figures: list[Figure] = []
    capacity = ""
    with simulate_cameras() as simulated:
        clips = Clips(simulated.directory, clip)
        for part in only or ([] if cameras else [part for part in Part if part is not Part.ERRNET]):
            print(f"Timing: {part}", file=sys.stderr)
            figures += _measure_part(part, cases, simulated, clips, seconds)
        if cameras:
            capacity_figures, capacity = measure_capacity(simulated, clips, cases[0], cameras, rings, seconds)
            figures += capacity_figures
    _print_figures(figures, as_json)
    print(capacity, file=sys.stderr if as_json else sys.stdout)


def soak(
    minutes: Annotated[float, typer.Option(min=0)] = 30,
    seed: int = 0,
    as_json: JsonOption = False,
) -> None:
    """Kill and pause the parts of a simulated site at random, and check that it recovers."""
    from undome_cli.bench.clips import Clips
    from undome_cli.bench.soak import run_soak
    from undome_cli.simulator.camera import simulate_cameras

    with simulate_cameras() as simulated:
        figures, passed = run_soak(
            simulated, Clips(simulated.directory, None), minutes, seed, lambda line: print(line, file=sys.stderr)
        )
    _print_figures(figures, as_json)
    print("Passed." if passed else "Failed.", file=sys.stderr)
    raise typer.Exit(not passed)
