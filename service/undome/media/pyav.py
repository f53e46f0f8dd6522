"""Converts PyAV's values to plain Python types."""

from fractions import Fraction

import av


def to_fraction(rational: av.AVRational | None) -> Fraction | None:
    """Returns None if `rational` is unset. AVRational is 32-bit, which sums of timestamps would overflow."""
    return Fraction(rational.numerator, rational.denominator) if rational else None


def get_error_reason(error: Exception) -> str:
    """Returns the message without the call and its options, which `str` of an FFmpegError includes."""
    return str(getattr(error, "strerror", None) or error)
