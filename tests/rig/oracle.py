import cv2

from undome.filter.estimate import SAME_REFLECTION_TOLERANCE, Estimate
from undome.filter.layer import compute_relative_difference, encode_layer
from undome.filter.tone import LIGHT_OF_BYTE


def encode_half_size_layer(light):
    return encode_layer(cv2.resize(light, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))


class Oracle:
    """An estimator that is given the true light, so that tests of the surrounding logic do not depend on the model."""

    def __init__(self, light=None, confidence=0.99):
        self.light = light
        self.confidence = confidence
        self.request_count = 0
        self.tile_run_count = 0

    def __call__(self, request):
        self.request_count += 1
        if self.light is None or self.confidence < request.min_confidence:
            return Estimate(0.01 if self.light is None else self.confidence)
        preview = encode_layer(cv2.resize(self.light, (256, 256), interpolation=cv2.INTER_AREA))
        known_preview = request.known_preview
        if (
            known_preview is not None
            and compute_relative_difference(preview, known_preview) < SAME_REFLECTION_TOLERANCE
        ):
            return Estimate(self.confidence, preview)
        self.tile_run_count += 1
        return Estimate(self.confidence, preview, encode_half_size_layer(self.light))


class AbsorbingOracle(Oracle):
    """Like a real model, it attributes `absorbed_fraction` of any veil in the request's frame to the ring."""

    def __init__(self, scene, ring_light, absorbed_fraction=0.6):
        super().__init__()
        self.scene = scene
        self._absorbed_fraction = absorbed_fraction
        self.ring_light = ring_light

    def __call__(self, request):
        self.light = self.ring_light
        if self.ring_light is not None:
            frame = cv2.resize(request.sample.frame.to_rgb(), self.scene.shape[1::-1])
            veil = cv2.GaussianBlur(LIGHT_OF_BYTE[frame] - LIGHT_OF_BYTE[self.scene] - self.ring_light, (0, 0), 8)
            self.light = self.ring_light + self._absorbed_fraction * veil.clip(min=0)
        return super().__call__(request)
