"""Temporal trials of the live filter, on a clip with rendered glare added before the sensor noise."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import fmean

import cv2
import numpy as np

from undome.filter.estimate import Estimator
from undome.filter.image import clean_image
from undome.filter.options import Options
from undome_models.evaluation import scenarios
from undome_models.evaluation.metrics import compute_psnr_gain
from undome_models.evaluation.playback import INFERENCE_LATENCY_S, SETTLED_S, PlayedFrame, Scene, Script, play_script
from undome_models.evaluation.scenarios import RING_START_S, VEIL_END_S, VEIL_START_S, Scenario
from undome_models.evaluation.video_metrics import (
    compute_darkening,
    compute_frame_gain,
    measure_settled_frames,
    measure_suppression_delay,
)
from undome_models.render.scene import VEIL, Dome
from undome_models.render.sensor import simulate_sensor
from undome_models.render.weather import add_drifting_smoke

RINGS = (("barrel", 101), ("worn", 102), ("rims", 103), ("halo", 104))
MIN_RING_LIGHT = 0.01  # linear light above which a pixel belongs to the ring
DARK_RING_LEVELS = 8
SLOW_INFERENCE_LATENCY_S = 1.2
SLOW_INFERENCE_END_S = 3.6
VEIL_SEEDS = (1, 2)
TRACE_PATCH_SIZE = 32

Metrics = dict[str, float | dict[str, float]]


def _build_script(scene: Scene, dome: Dome, scenario: Scenario) -> Script:
    def render_frames(time_s: float) -> tuple[np.ndarray, np.ndarray]:
        clean, gain = scenario(scene, time_s)
        seed = round(time_s * scene.fps)
        clean_frame = simulate_sensor(clean, seed)
        return clean_frame, simulate_sensor(dome.add_glare(clean, gain), seed) if gain else clean_frame

    return render_frames


def _play_rings(
    scene: Scene,
    estimator: Estimator,
    options: Options,
    scenario: Scenario,
    duration_s: float,
    **play_options: Callable[[float], float],
) -> Iterator[tuple[Dome, Iterator[PlayedFrame]]]:
    for kind, seed in RINGS:
        dome = Dome(scene.size, seed, kind)
        script = _build_script(scene, dome, scenario)
        yield dome, play_script(script, duration_s, scene.fps, estimator, options, **play_options)


def measure_steady_ring(scene: Scene, estimator: Estimator, options: Options) -> Metrics:
    """`worst_trace_levels` is the largest excess of the correction's error over its temporal median, in any patch."""
    live_gains = []
    still_gains = []
    flicker_levels = []
    trace_levels = []
    for dome, frames in _play_rings(scene, estimator, options, scenarios.simulate_steady_ring, duration_s=20):
        settled, corrections, largest_step = measure_settled_frames(frames, probe := dome.add_glare(scene.get_frame(0)))
        for played in settled[:: round(scene.fps)]:
            cleaned_still = clean_image(estimator, played.reflected, options).picture
            live_gains.append(compute_frame_gain(played))
            still_gains.append(compute_psnr_gain(played.reflected, cleaned_still, played.clean))
        ideal_correction = compute_darkening(probe, scene.get_frame(0))
        errors = [
            np.abs(cv2.blur(correction - ideal_correction, (TRACE_PATCH_SIZE, TRACE_PATCH_SIZE)))
            for correction in corrections[::3]
        ]
        flicker_levels.append(largest_step)
        trace_levels.append(float((errors - np.median(errors, axis=0)).max()))
    return {
        "steady": {
            "live_gain": fmean(live_gains),
            "separate_gain": fmean(still_gains),
            "worst_flicker_levels": max(flicker_levels),
            "worst_trace_levels": max(trace_levels),
        }
    }


def _summarise_delays(delays_s: list[float | None]) -> dict[str, float]:
    return {"worst_delay_s": max(filter(None, delays_s), default=0), "missed": delays_s.count(None)}


def measure_ring_onset(
    name: str, initial_latency_s: float, scene: Scene, estimator: Estimator, options: Options
) -> Metrics:
    def get_latency_s(time_s: float) -> float:
        return initial_latency_s if RING_START_S <= time_s < SLOW_INFERENCE_END_S else INFERENCE_LATENCY_S

    runs = _play_rings(scene, estimator, options, scenarios.simulate_ring_onset, 8, delay_s=get_latency_s)
    delays_s = [measure_suppression_delay(frames, RING_START_S) for _, frames in runs]
    return {name: _summarise_delays(delays_s)}


def measure_ring_end(
    name: str, scenario: Scenario, duration_s: float, scene: Scene, estimator: Estimator, options: Options
) -> Metrics:
    """A frame has a dark ring if the ring's brighter half is, on average, darker than the clean scene."""
    darkening_levels = []
    for dome, frames in _play_rings(scene, estimator, options, scenario, SETTLED_S + duration_s):
        light = dome.light.mean(axis=2)
        ring_mask = light > np.median(light[light > MIN_RING_LIGHT])
        darkening_levels.append(
            [
                (played.clean[ring_mask].mean() - played.filtered[ring_mask].mean())
                for played in frames
                if played.time_s >= SETTLED_S
            ]
        )
    dark_frame_counts = (np.array(darkening_levels) > DARK_RING_LEVELS).sum(axis=1)
    return {
        name: {"dark_ring_frames": int(dark_frame_counts.max()), "darkest_ring_levels": float(np.max(darkening_levels))}
    }


def measure_camera_change(
    name: str, scenario: Scenario, scene: Scene, estimator: Estimator, options: Options
) -> Metrics:
    gains: list[float] = []
    is_layer_active = []
    steps = []
    for dome, frames in _play_rings(scene, estimator, options, scenario, duration_s=SETTLED_S + 10):
        settled, _, largest_step = measure_settled_frames(frames, dome.add_glare(scene.get_frame(0)))
        gains += map(compute_frame_gain, settled)
        is_layer_active += [played.layer is not None and played.gain > 0.2 for played in settled]
        steps.append(largest_step)
    return {name: {"live_gain": fmean(gains), "layer_kept": fmean(is_layer_active), "worst_step_levels": max(steps)}}


def measure_glare_free_clip(scene: Scene, estimator: Estimator, options: Options) -> Metrics:
    frames = play_script(
        lambda time_s: (scene.get_frame(time_s),) * 2, len(scene.frames) / scene.fps, scene.fps, estimator, options
    )
    return {"untouched_without_ring": fmean(played.layer is None and not played.is_veiled for played in frames)}


def measure_veil(scene: Scene, estimator: Estimator, options: Options) -> Metrics:
    """A veil appears after the view has a reference, and later disappears instantly."""
    gains: list[float] = []
    delays_s = []
    steps = []
    dark_frame_counts = []
    for seed in VEIL_SEEDS:
        dome = Dome(scene.size, seed, VEIL)
        script = _build_script(scene, dome, scenarios.simulate_transient_veil)
        frames = [
            played
            for played in play_script(script, VEIL_END_S + 1, scene.fps, estimator, options)
            if played.time_s >= VEIL_START_S
        ]
        veiled_frames = [played for played in frames if played.time_s < VEIL_END_S]
        delays_s.append(measure_suppression_delay(veiled_frames, VEIL_START_S))
        final_frames = veiled_frames[-round(4 * scene.fps) :]
        gains += map(compute_frame_gain, final_frames)
        mean_darkening = [compute_darkening(played.reflected, played.filtered).mean() for played in final_frames]
        steps.append(float(np.abs(np.diff(mean_darkening)).max()))
        dark_frame_counts.append(
            sum(compute_darkening(played.clean, played.filtered).mean() > 2 for played in frames[len(veiled_frames) :])
        )
    return {
        "veil": {
            "live_gain": fmean(gains),
            **_summarise_delays(delays_s),
            "worst_step_levels": max(steps),
            "dark_frames_after_it": int(max(dark_frame_counts)),
        }
    }


def measure_smoke(scene: Scene, estimator: Estimator, options: Options) -> Metrics:
    def measure_modified_fraction(seed: int) -> float:
        def render_frames(time_s: float) -> tuple[np.ndarray, np.ndarray]:
            frame = add_drifting_smoke(scene.get_frame(time_s), seed, time_s - VEIL_START_S)
            return (simulate_sensor(frame, round(time_s * scene.fps)),) * 2

        frames = play_script(render_frames, VEIL_END_S, scene.fps, estimator, options)
        return fmean(played.layer is not None or played.is_veiled for played in frames if played.time_s >= VEIL_START_S)

    return {"smoke": {"frames_touched": fmean(map(measure_modified_fraction, VEIL_SEEDS))}}


TRIALS: list[Callable[[Scene, Estimator, Options], Metrics]] = [
    measure_steady_ring,
    partial(measure_ring_onset, "appearing", INFERENCE_LATENCY_S),
    partial(measure_ring_onset, "appearing_with_a_slow_answer", SLOW_INFERENCE_LATENCY_S),
    partial(measure_ring_end, "vanishing", scenarios.simulate_ring_end, 1),
    partial(measure_ring_end, "infrared", scenarios.simulate_infrared_switch, 1),
    partial(measure_ring_end, "cut", scenarios.simulate_cut, 1),
    partial(measure_ring_end, "exposure_drops", scenarios.simulate_exposure_drops, 8),
    partial(measure_camera_change, "pan", scenarios.simulate_pan),
    partial(measure_camera_change, "zoom", scenarios.simulate_zoom),
    partial(measure_camera_change, "tour", scenarios.simulate_tour),
    partial(measure_camera_change, "exposure", scenarios.simulate_exposure_ramp),
    measure_glare_free_clip,
    measure_veil,
    measure_smoke,
]
