"""The command that runs the service behind a simulated camera."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from undome_cli.commands.common import create_progress_bar
from undome_cli.commands.serve import Host, HttpPort, RtspPort, create_config_source, run_service

DEMO_SIZE = (960, 540)
DEMO_FPS = 15
DEMO_LOOP_COUNT = 3  # scene loops without the veil, and then as many with it


def demo(
    file: Annotated[
        Path | None,
        typer.Argument(exists=True, dir_okay=False, help="A clip of your own. Its first 20 s play in a loop."),
    ] = None,
    ring: Annotated[
        bool, typer.Option(help="Add a simulated reflection. Turn it off for a clip that has a real one.")
    ] = True,
    host: Host = None,
    rtsp_port: RtspPort = None,
    http_port: HttpPort = None,
    onvif_port: Annotated[int, typer.Option(min=1, max=65535, help="Where a recorder adds the camera.")] = 8701,
) -> None:
    """Clean a simulated dome camera live."""
    from undome.config.source import SINGLE_CAMERA_NAME
    from undome_cli.simulator import camera
    from undome_models.render.scene import LOOP_S

    fps = camera.read_clip_fps(file) if file else DEMO_FPS
    frames = camera.read_clip_frames(file, ring=ring) if file else camera.render_scene_frames(DEMO_SIZE, fps, ring)
    with (
        suppress(KeyboardInterrupt),
        camera.simulate_cameras(create_config_source(None, host, rtsp_port, http_port).load().mediamtx) as cameras,
    ):
        with create_progress_bar() as progress:
            clip = camera.write_clip(
                cameras.directory / "demo.ts", progress.track(frames, description="Preparing the camera"), fps
            )
            if ring and not file:
                frames = camera.add_veil(camera.render_scene_frames(DEMO_SIZE, fps), DEMO_SIZE)
                veiled_clip = camera.write_clip(
                    cameras.directory / "veiled.ts", progress.track(frames, description="Adding a veil"), fps
                )
                clip = camera.join_clips(
                    cameras.directory / "both.ts", [clip] * DEMO_LOOP_COUNT + [veiled_clip] * DEMO_LOOP_COUNT
                )
                print(f"The sun veils the dome after {DEMO_LOOP_COUNT * LOOP_S:.0f} s, and then comes and goes.")
        settings = {"url": cameras.play("dome", clip).url, "onvif": {"port": onvif_port}}
        config_path = cameras.directory / "demo.yaml"
        config_path.write_text(json.dumps({"cameras": {SINGLE_CAMERA_NAME: settings}}))
        print("Open the dashboard, or play the two streams with VLC or ffplay.")
        run_service(
            create_config_source(str(config_path), host, rtsp_port, http_port), state_directory=cameras.directory
        )
