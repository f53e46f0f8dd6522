"""`undome clean --time-lapse`, its capture times, and scoring time-lapses."""

import json
import os
import shutil
from datetime import datetime, timedelta

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from rig.oracle import Oracle
from rig.programs import run_undome
from rig.street import SIZE, SUN, draw_street
from undome.filter.options import Options
from undome.filter.time_lapse import TimeLapseFilter
from undome.filter.veils.detector import VeilDetector
from undome.media.capture_time import read_capture_times
from undome_models.render.scene import Dome

STREET = draw_street()
START = datetime(2025, 6, 25, 16, 20, 3)
VEILED_INDICES = (0, 10, 11)
IMAGE_COUNT = 13


def write_image(path, rgb=STREET[:8, :8], exif_time=None, modification_time_s=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    if exif_time:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = exif_time
    Image.fromarray(rgb).save(path, exif=exif)
    if modification_time_s:
        os.utime(path, (modification_time_s, modification_time_s))
    return path


def read_image(path):
    return np.asarray(Image.open(path))


@pytest.fixture
def stills(tmp_path):
    """In capture order, which is the reverse of their names' order."""
    return [
        write_image(
            tmp_path / "site" / "camera" / f"{99 - index}_{START + timedelta(hours=index):%Y-%m-%d_%H-%M-%S}.png",
            SUN.add_glare(STREET) if index in VEILED_INDICES else STREET,
        )
        for index in range(IMAGE_COUNT)
    ]


@pytest.mark.parametrize(
    "name",
    [
        "20250625T162003",
        "IMG_20250625_162003",
        "2025-06-25 16.20.03",
        "2025-06-25T16:20:03Z",
        "2025_06_25-16h20m03s",
        "Snapshot 2025-06-25 at 4.20.03 PM",
        "192.168.1.64_01_20250625162003000_TIMING",
        "01-20250625162003-00",
        "cam2019_20250625162003",
        f"porch-{START.timestamp():.6f}-x7k2ab",
        f"{START.timestamp() * 1000:.0f}",
        "2025/06/25/162003",
        "2025-06-25/16-20-03",
    ],
)
def test_the_capture_time_is_read_from_the_path(tmp_path, name):
    path = write_image(tmp_path / f"{name}.jpg")
    assert read_capture_times([path]) == ({path: START.timestamp()}, None)


def test_the_name_takes_precedence_over_exif_and_exif_over_the_modification_time(tmp_path):
    named = write_image(tmp_path / "20250625T162003.jpg", exif_time="2025:06:27 00:00:00")
    tagged = write_image(tmp_path / "a.jpg", exif_time="2025:06:26 00:00:00", modification_time_s=1000)
    untagged = write_image(
        tmp_path / "20250625T1620" / "b.jpg", exif_time="0000:00:00 00:00:00", modification_time_s=2000
    )
    times_s, warning = read_capture_times([named, tagged, untagged])
    assert list(times_s.items()) == [
        (untagged, 2000),
        (named, START.timestamp()),
        (tagged, datetime(2025, 6, 26).timestamp()),
    ]
    assert warning.startswith("1 of 3 pictures have no capture time")


def test_copies_with_no_capture_time_are_taken_in_numeric_order(tmp_path):
    paths = [write_image(tmp_path / f"frame{number}.jpg", modification_time_s=5000) for number in (2, 10, 100)]
    times_s, warning = read_capture_times(reversed(paths))
    assert list(times_s.items()) == list(zip(paths, (0, 600, 1200), strict=True))
    assert "those of a copy" in warning


def test_veils_are_removed_by_earlier_stills_only(stills, tmp_path):
    result = run_undome("clean", stills[0].parent, "-o", tmp_path / "out", "--time-lapse")
    assert "13 pictures written, 2 with a reflection removed" in result.stdout
    for index, path in enumerate(stills):
        output = read_image(tmp_path / "out" / path.name)
        if index in VEILED_INDICES[1:]:
            assert cv2.PSNR(output, STREET) > 28
        else:
            assert (output == read_image(path)).all()


def test_a_ring_is_left_in_a_still_that_matches_no_earlier_one():
    ring = Dome(SIZE)
    time_lapse = TimeLapseFilter(Oracle(ring.light), Options(), VeilDetector())
    scenes = STREET, STREET, draw_street(1)[::-1]
    outputs = [time_lapse.clean_image(ring.add_glare(scene), index * 600) for index, scene in enumerate(scenes)]
    assert [output.layer is not None for output in outputs] == [True, True, False]


def test_a_resumed_run_has_the_baseline_of_the_stills_that_it_skips(stills, tmp_path):
    arguments = "clean", stills[0].parent, "-o", tmp_path / "out", "--time-lapse", "--skip-done"
    run_undome(*arguments)
    expected = read_image(tmp_path / "out" / stills[11].name)
    (tmp_path / "out" / stills[11].name).unlink()
    assert "1 picture written, 1 with a reflection removed; 12 already done" in run_undome(*arguments).stdout
    assert (read_image(tmp_path / "out" / stills[11].name) == expected).all()


def test_without_the_option_the_run_says_that_veils_were_not_looked_for(stills, tmp_path):
    result = run_undome("clean", *stills[9:11], "-o", tmp_path / "out")
    assert "0 with a reflection removed" in result.stdout
    assert "add --time-lapse" in result.stderr


def test_a_model_and_a_directory_of_results_are_scored_against_the_labels(stills, tmp_path):
    site = tmp_path / "site"
    rows = [
        f"camera,{path.name},{'glare' if index in VEILED_INDICES else 'clear'}" for index, path in enumerate(stills)
    ]
    (site / "labels.csv").write_text("\r\n".join(["Camera, File, Label", *rows[:-1], ""]), "utf-8-sig")
    figures = json.loads(run_undome("evaluate", site / "camera", "--json").stdout)
    assert [figures[name] for name in ("clear_images", "clear_changed", "glare_images", "glare_changed")] == [
        9,
        0,
        3,
        2,
    ]

    results = shutil.copytree(site, tmp_path / "results")
    write_image(results / "camera" / stills[1].name, STREET // 2)
    figures = json.loads(run_undome("evaluate", site, "--model", results, "--json").stdout)
    assert [figures[name] for name in ("clear_changed", "clear_darkened", "glare_changed")] == [1, 1, 0]


@pytest.mark.parametrize(
    "text, message",
    [
        ("camera,file\n", "needs the columns file and label"),
        ("camera;file;label\ncamera;absent.png;clear\n", "absent.png does not exist"),
        ("camera,file,label\ncamera,absent.png,clear\n", "line 2: "),
        ("camera,file,label\ncamera,absent.png,sunny\n", "label is 'sunny'"),
    ],
)
def test_an_invalid_labels_file_is_refused_with_its_cause(stills, tmp_path, text, message):
    (tmp_path / "site" / "labels.csv").write_text(text)
    result = run_undome("evaluate", tmp_path / "site", check=False)
    assert result.returncode == 1
    assert message in result.stderr
