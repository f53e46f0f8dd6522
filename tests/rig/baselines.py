"""Baselines as a camera would have learnt them."""

import time

from undome.filter.veils.baseline import MAX_INTERVAL_S, Baseline
from undome.filter.veils.storage import BaselineStore
from undome.filter.veils.thumbnail import Thumbnail
from undome.filter.yuv import Yuv


def create_thumbnail(rgb):
    return Thumbnail.from_frame(Yuv.from_rgb(rgb))


def create_baseline(images, end_s=None):
    """One sample of each image, at the longest sampling interval, up to one interval before `end_s`."""
    baseline = Baseline()
    start_s = (end_s or time.time()) - len(images) * MAX_INTERVAL_S
    for index, image in enumerate(images):
        thumbnail = create_thumbnail(image)
        baseline.add_sample(thumbnail, baseline.find_view(thumbnail), start_s + index * MAX_INTERVAL_S, False)
    return baseline


def save_baseline(directory, *images):
    BaselineStore(directory).save(create_baseline(images))
