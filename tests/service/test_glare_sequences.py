"""Random sequences of ring, veil, exposure changes and restarts, over simulated days."""

import numpy as np
import pytest

from rig.filtered_camera import FilteredCamera
from rig.oracle import AbsorbingOracle
from rig.street import SIZE, draw_street, relight_image
from undome.filter.veils.baseline import HOUR_S
from undome.filter.veils.storage import BaselineStore
from undome.filter.yuv import Yuv
from undome_models.render.scene import VEIL, Dome, DomeScene

REACTION_S = 3  # as docs/veils.md states
FPS = 1
SEGMENT_S = 12
SEGMENT_COUNT = 16


def compute_error(luma, expected_rgb):
    return np.abs(luma - Yuv.from_rgb(expected_rgb).y.astype(np.float32)).mean()


@pytest.mark.parametrize("seed", range(4))
def test_the_output_is_never_worse_than_the_input_and_equals_it_without_glare(seed, tmp_path):
    rng = np.random.default_rng(seed)
    scene = DomeScene(SIZE).render_clean(0) if seed % 2 else draw_street(seed)  # the first is dark, with few details
    ring = Dome(SIZE, seed, rng.choice(["barrel", "halo"]))
    veils = [Dome(SIZE, seed * 2 + index, VEIL) for index in range(2)]
    estimator = AbsorbingOracle(scene, None)
    camera = FilteredCamera(estimator=estimator, fps=FPS, noise_levels=0)
    store = BaselineStore(tmp_path)
    veil_removal_count = 0
    for index in range(SEGMENT_COUNT + 1):
        has_ring, has_veil = rng.random(2) < (0.5, 0.4) if index < SEGMENT_COUNT else (False, False)
        exposure = rng.choice([0.6, 1, 1, 1.3])
        if rng.random() < 0.6:
            camera.time_s += rng.uniform(0.5, 12) * HOUR_S
        if rng.random() < 0.25:
            store.save(camera.baseline)
            camera.restart(store.load())
        estimator.scene = expected = relight_image(scene, exposure)
        estimator.ring_light = ring.light * np.float32(exposure) if has_ring else None
        frame = ring.add_glare(expected, exposure) if has_ring else expected
        if has_veil:
            frame = veils[rng.integers(2)].add_glare(frame, exposure * rng.uniform(0.3, 1.2))
        input_error = compute_error(Yuv.from_rgb(frame).y, expected)
        for output in camera.play_image(frame, SEGMENT_S)[REACTION_S * FPS :]:
            if has_ring or has_veil:
                assert output is None or compute_error(output, expected) < input_error, f"segment {index}"
            else:
                assert output is None, f"segment {index}"
        is_removing_veil = camera.filter.is_removing(camera.filter.veils.active)
        assert has_veil or not is_removing_veil, f"segment {index}"
        veil_removal_count += is_removing_veil
    assert veil_removal_count > 0
