"""The shipped model leaves light that has no ring in the image."""

import cv2
import numpy as np
import pytest

from rig.clips import SCENE, SIZE
from undome.filter.image import clean_image
from undome.filter.layer import compute_mean_light
from undome.filter.options import Options
from undome.filter.tone import CURVE, LIGHT_OF_BYTE
from undome_models.render import precipitation, scatter
from undome_models.render.scene import VEIL, Dome
from undome_models.render.sensor import simulate_sensor
from undome_models.render.shapes import Canvas


@pytest.mark.parametrize("seed", range(3))
def test_a_rings_layer_does_not_absorb_a_veil(estimator, seed):
    ringed = SCENE.render_reflected(0)
    clear_layer, veiled_layer = (
        clean_image(estimator, simulate_sensor(image, seed), Options()).layer
        for image in (ringed, Dome(SIZE, seed, VEIL).add_glare(ringed))
    )
    assert compute_mean_light(veiled_layer) == pytest.approx(compute_mean_light(clear_layer), rel=0.25)


@pytest.mark.parametrize("seed", range(3))
def test_snow_in_an_infrared_beam_is_not_a_ring(estimator, seed):
    rng = np.random.default_rng(seed)
    canvas = Canvas(*SIZE, SIZE[0] / SIZE[1])
    light = LIGHT_OF_BYTE[SCENE.render_clean(0)] * 0.2 + scatter.render_glow(rng, canvas) * 0.15
    precipitation.add_streaks(rng, canvas, light)
    image = cv2.cvtColor(cv2.cvtColor(CURVE.to_bytes(light), cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    assert clean_image(estimator, simulate_sensor(image, seed), Options()).layer is None
