"""The commands that gather images to train on."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from undome.choices import BackendName, RecipeName
from undome.errors import UndomeError
from undome_cli.commands.common import (
    SHIPPED_MODEL_NAME,
    TransportOption,
    create_progress_bar,
    hide_command_line,
    load_camera_config,
    open_models,
    require_extra,
)

if TYPE_CHECKING:
    from undome.media.frames import Frame

MIN_SIDE = 32
MAX_SIDE = 4096


class PlateSource(StrEnum):
    DARK = "dark"
    PAN = "pan"


def _read_frames(source: str, transport: str) -> Iterator[tuple[Frame, float]]:
    from undome.config.source import ConfigSource
    from undome.media.recordings.reader import VideoReader, open_video
    from undome_cli.camera_frames import read_camera_frames

    if file := ConfigSource(source).file:
        if not file.is_file():
            raise UndomeError(f"{file} is no file. Name a video file, or a camera as rtsp://HOST/PATH.")
        with open_video(file) as container:
            reader = VideoReader(container)
            yield from (
                (item[0], float(item[1] * reader.time_base)) for item in reader.read_frames() if isinstance(item, tuple)
            )
    else:
        for name, camera in load_camera_config(source, transport).cameras.items():
            yield from ((frame, time.monotonic()) for frame in read_camera_frames(name, camera))


def _limit_duration(frames: Iterator[tuple[Frame, float]], duration_s: float) -> Iterator[tuple[Frame, float]]:
    """Yields `frames` for `duration_s`. Ctrl-C ends the iteration early, without losing a frame."""
    with create_progress_bar() as progress, suppress(KeyboardInterrupt):
        task = progress.add_task("Capturing", total=duration_s)
        first_s = None
        for frame, time_s in frames:
            first_s = time_s if first_s is None else first_s
            if time_s - first_s > duration_s:
                return
            progress.update(task, completed=time_s - first_s)
            yield frame, time_s


def capture(
    source: Annotated[str, typer.Argument(metavar="CAMERA", help="A camera's rtsp:// URL, or a recording of it.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The directory to add to.")],
    plates: Annotated[
        PlateSource | None,
        typer.Option(help="Keep the reflection alone: from a dark room with a lamp, or while the camera pans."),
    ] = None,
    minutes: Annotated[float, typer.Option(min=0, help="How long to watch. Ctrl-C ends it early.")] = 5,
    every: Annotated[float, typer.Option(min=0.01, help="The seconds between the frames that it looks at.")] = 2,
    keep_all: Annotated[
        bool, typer.Option("--keep-all", help="Also keep frames in which the shipped model sees a reflection.")
    ] = False,
    transport: TransportOption = "tcp",
) -> None:
    """Save a camera's frames while it shows no reflection, or with --plates its reflection alone."""
    hide_command_line("capture")
    from undome_models.data import capture

    saved = capture.open_image_directory(output, bool(plates))
    frames = _limit_duration(_read_frames(source, transport), minutes * 60)
    check = (
        None if plates or keep_all else capture.ReflectionCheck(open_models(None, BackendName.CPU)[SHIPPED_MODEL_NAME])
    )
    if plates is PlateSource.PAN:
        saved.add_if_new(capture.extract_pan_plate(frames))
    else:
        images = capture.extract_dark_room_plates(frames, every) if plates else capture.sample_frames(frames, every)
        with suppress(KeyboardInterrupt):
            for image in filter(check.accept_image, images) if check else images:
                saved.add_if_new(image)
    if check and check.rejected_count:
        print(
            f"{check.rejected_count} frames seemed to show a reflection, and were left out. If wrongly, add --keep-all."
        )
    if not saved:
        raise UndomeError("Nothing was saved." + (" No reflection showed: aim the lamp at the dome." if plates else ""))
    advice = "Delete any that shows the scene or a lamp." if plates else "Delete any that shows a reflection."
    print(f"{saved.directory}: {saved.added_count} new, {len(saved)} in all. Look through them. {advice}")


def _parse_size(text: str) -> tuple[int, int]:
    sides = re.fullmatch(r"(\d{1,9}) ?[x\u00d7] ?(\d{1,9})", text.strip(), re.IGNORECASE)
    if not sides or not all(MIN_SIDE <= int(side) <= MAX_SIDE for side in sides.groups()):
        raise UndomeError(f"--size is {text!r}. It must be like 960x540, with each side from {MIN_SIDE} to {MAX_SIDE}.")
    return int(sides[1]), int(sides[2])


def synth(
    source: Annotated[
        Path,
        typer.Argument(
            exists=True, file_okay=False, help="A directory of photographs, or one with backgrounds/ and plates/."
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new directory, which gets train/ and test/.")],
    recipe: RecipeName = RecipeName.RENDERED,
    count: Annotated[int, typer.Option(min=2, max=1_000_000, help="Pairs in all.")] = 1000,
    test_share: Annotated[float, typer.Option(min=0, max=1, help="Of the pairs, and of the sources.")] = 0.1,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    size: Annotated[
        str | None, typer.Option(help="960x540 for `rendered` and 256x256 for the others, unless set.")
    ] = None,
    kind: Annotated[str | None, typer.Option(help="For `rendered`: one kind of reflection, such as halo.")] = None,
    threshold: Annotated[float, typer.Option(min=0, max=1, help="For `plates`: darker pixels become black.")] = 0.25,
    watermarked: Annotated[bool, typer.Option(help="For `plates`: trim enough to lose a watermark.")] = False,
) -> None:
    """Write a seeded data set of pairs."""
    with require_extra("train"):
        from undome_models.data.synthesis import SynthesisSettings, synthesise_pairs

    settings = SynthesisSettings(
        recipe, count, test_share, seed, _parse_size(size) if size else None, kind, threshold, watermarked
    )
    with create_progress_bar() as progress:
        written_paths = list(progress.track(synthesise_pairs(source, output, settings), count, description="Writing"))
    print(f"{output}: {len(written_paths)} pairs")
