"""The latest estimates of one reflection. Their median rejects objects that moved behind it."""

from collections import deque

from undome.filter.layer import Layer, compute_median_layer, scale_layer

HISTORY_LENGTH = 5


class EstimateHistory:
    def __init__(self) -> None:
        self._previews: deque[Layer] = deque(maxlen=HISTORY_LENGTH)
        self._layers: deque[Layer] = deque(maxlen=HISTORY_LENGTH)
        self._independent_count = 0  # consecutive estimates far enough apart to have different moving objects

    @property
    def is_complete(self) -> bool:
        return self._independent_count >= HISTORY_LENGTH

    def add_estimate(self, preview: Layer, layer: Layer, is_following: bool = False) -> None:
        self._previews.append(preview)
        self._layers.append(layer)
        self._independent_count = 0 if is_following else self._independent_count + 1

    def scale_estimates(self, gain: float) -> None:
        for layers in (self._previews, self._layers):
            layers.extend([scale_layer(layers.popleft(), gain) for _ in range(len(layers))])

    def compute_preview(self) -> Layer:
        return compute_median_layer(self._previews)

    def compute_layer(self) -> Layer:
        return compute_median_layer(self._layers)
