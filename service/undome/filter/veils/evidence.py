"""The thresholds that a comparison must pass before a veil is removed."""

import numpy as np

from undome.filter.veils.baseline import HOUR_S, PeerGroup
from undome.filter.veils.comparison import Comparison
from undome.filter.veils.estimate import VeilEstimate
from undome.filter.veils.features import Features, FeatureStatistics
from undome.filter.veils.lookalikes import has_light_source, is_weather
from undome.filter.veils.matching import SAME_VIEW_SIMILARITY

HYSTERESIS = 0.7  # scales the thresholds while a veil is being removed

# Thresholds on `FeatureStatistics.compute_black_excess`, in levels.
MIN_EXCESS = 2.5
MIN_RECENT_EXCESS = 7.0
MIN_EXCESS_WITHOUT_SOURCE = 8.0  # against the baseline, when no light source is in view
DECISIVE_EXCESS = 15.0

MIN_LIFT_LEVELS = 7.0
MIN_DARKENING_LEVELS = 4.0
MIN_GIVEN_DARKENING = 7.0  # one image says nothing of how much a view normally varies
# Real veils give 0.3 to 0.7. Sun against overcast, or day against night, gives mostly under 0.2.
MIN_CONFIRMED_FRACTION = 0.25
RECENT_CONFIRMATION_SCALE = 1.6
MAX_BRIGHTNESS_RATIO = 2.5  # beyond it the reference is far darker, as night is, and its blacks mean nothing

# Thresholds on `Match.score`.
SAME_LIGHTING_SCORE = 0.7
SIMILAR_LIGHTING_SCORE = 0.55
STRONG_VEIL_SCORE = 0.45
SAME_SCENE_SCORE = 0.25
VARIED_LIGHTING_DURATION_S = 12 * HOUR_S  # a shorter baseline does not know the view's other lighting


def _is_significant(veil: VeilEstimate, threshold_scale: float) -> bool:
    return (
        veil.black_lift >= MIN_LIFT_LEVELS * threshold_scale
        and veil.mean_darkening >= MIN_DARKENING_LEVELS * threshold_scale
        and veil.brightness_ratio < MAX_BRIGHTNESS_RATIO
    )


def _is_confirmed(veil: VeilEstimate, threshold_scale: float) -> bool:
    return veil.confirmed_fraction >= MIN_CONFIRMED_FRACTION * threshold_scale


def _compute_reference_excess(comparison: Comparison) -> float:
    statistics = FeatureStatistics.from_reference(Features.from_rgb(comparison.raw_match.reference.rgb))
    return statistics.compute_black_excess(comparison.features)


def is_veiled_against_given(comparison: Comparison, threshold_scale: float) -> bool:
    excess = _compute_reference_excess(comparison)
    return (
        excess >= MIN_EXCESS * threshold_scale
        and (excess >= DECISIVE_EXCESS or comparison.veil.mean_darkening >= MIN_GIVEN_DARKENING * threshold_scale)
        and _is_significant(comparison.veil, threshold_scale)
        and _is_confirmed(comparison.veil, threshold_scale)
    )


def is_veiled_against_recent(comparison: Comparison, threshold_scale: float) -> bool:
    """Stricter than for a given reference, since a passing cloud also lifts the blacks within seconds."""
    excess = _compute_reference_excess(comparison)
    # A strong veil lowers the score by itself, since the camera's encoder discards the detail under it.
    min_score = np.interp(excess, (MIN_RECENT_EXCESS, 2 * DECISIVE_EXCESS), (SAME_LIGHTING_SCORE, STRONG_VEIL_SCORE))
    return bool(
        excess >= MIN_RECENT_EXCESS * threshold_scale
        and comparison.veil.match.score >= min_score * threshold_scale**0.5
        and _is_significant(comparison.veil, threshold_scale)
        and _is_confirmed(comparison.veil, threshold_scale * RECENT_CONFIRMATION_SCALE)
    )


def is_decisive(typical: Comparison, peers: PeerGroup) -> bool:
    """Whether the blacks are far above their normal range, with a light source in view."""
    excess = peers.statistics.compute_black_excess(typical.features)
    return excess >= DECISIVE_EXCESS and has_light_source(typical.veil)


def is_veiled_against_peers(typical: Comparison, peers: PeerGroup, threshold_scale: float) -> bool:
    excess = peers.statistics.compute_black_excess(typical.features)
    if excess < MIN_EXCESS * threshold_scale or typical.raw_match.similarity < SAME_VIEW_SIMILARITY * threshold_scale:
        return False
    veil = typical.veil
    if is_decisive(typical, peers):  # such glare hides too much of the scene for the reverse fit
        return _is_significant(veil, threshold_scale)
    if has_light_source(veil):
        return _is_significant(veil, threshold_scale) and _is_confirmed(veil, threshold_scale)
    min_score = SAME_SCENE_SCORE if peers.duration_s >= VARIED_LIGHTING_DURATION_S else SIMILAR_LIGHTING_SCORE
    is_continuing = threshold_scale < 1 and excess >= DECISIVE_EXCESS
    return (
        excess >= MIN_EXCESS_WITHOUT_SOURCE * threshold_scale
        and veil.match.score >= min_score
        and (is_continuing or not is_weather(veil, typical.features.highlight_level))
        and _is_significant(veil, threshold_scale)
        and _is_confirmed(veil, threshold_scale)
    )
