"""`undome clean` with many files."""

import errno
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rig import clips, recordings
from rig.programs import run_undome
from undome.choices import BackendName
from undome.cleaning.batch import Batch
from undome.cleaning.done import RECORD_NAME
from undome.cleaning.file_cleaner import FileCleaner
from undome.cleaning.plan import plan_batch
from undome.errors import UndomeError
from undome.filter.options import Mode, Options
from undome_cli.bench.service_process import UNDOME, run_process, wait_until


def write_image(path, colour="grey"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (32, 32), colour).save(path, "BMP")
    return path


def list_files(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()} - {RECORD_NAME}


def list_targets(sources, output):
    return [str(job.target.relative_to(output)) for job in plan_batch(sources, output, []).jobs]


@pytest.fixture(scope="module")
def disabled_cleaner(model):
    return FileCleaner(model, BackendName.CPU, Options(Mode.OFF), None, True)


def run_batch(cleaner, sources, output, skip_done=True, overwrite=False):
    batch = Batch(plan_batch(sources, output, []), output, cleaner, skip_done, overwrite)
    fractions = []
    batch.run_jobs(print, lambda fraction, _: fractions.append(round(fraction, 9)))
    assert fractions == sorted(fractions)
    assert batch.statistics.remaining_count or fractions[-1] == 1
    return batch.statistics


@pytest.mark.slow
def test_a_mixed_tree_with_invalid_files_and_unusual_names(tmp_path):
    site = tmp_path / "site"
    unusual_name = os.fsdecode(b"-caf\xe9 %d\n\x1b[31m:")
    for name in ("day/a.bmp", f"{unusual_name}.bmp", ".hidden.bmp", ".thumbs/a.bmp", "@eaDir/a.bmp"):
        write_image(site / name)
    Image.fromarray(clips.SCENE.render_reflected(0)).save(site / "ring.png")
    recordings.write_dav(site / "a.dav")
    for name in ("a.dav.mp4", f"{unusual_name}.mp4"):
        shutil.copy(site / "a.h264", site / name)
    (site / f"{unusual_name}.mkv").write_text("no video")
    (site / "notes.txt").touch()
    (site / "day/loop").symlink_to(site)
    (site / "circle.jpg").symlink_to("circle.jpg")
    os.mkfifo(site / "pipe.jpg")
    command = "clean", site, write_image(tmp_path / "snapshot.cgi"), tmp_path / "missing.jpg", "-o", site / "out"
    result = run_undome(*command)
    expected_names = (
        "day/a.bmp",
        f"{unusual_name}.bmp",
        f"{unusual_name}.mp4",
        "ring.png",
        "a.dav.mp4",
        "a.dav.2.mp4",
        "a.h264.mp4",
    )
    assert list_files(site / "out") == {"snapshot.cgi.bmp", *(f"site/{name}" for name in expected_names)}, result.stderr
    assert (
        "4 pictures and 4 videos written, 1 with a reflection removed; 1 other file skipped (.txt); 4 failed"
        in result.stdout
    )
    assert result.returncode == 1
    assert "\x1b" not in result.stdout + result.stderr
    assert "loop: a link" in result.stderr
    assert "nothing written; 8 already done" in run_undome(*command, "--skip-done").stdout


def test_only_a_complete_and_current_output_is_skipped(disabled_cleaner, model, tmp_path):
    source = tmp_path / "in"
    output = tmp_path / "out"
    for name in ("same", "edited", "cut", "swapped", "gone"):
        write_image(source / f"{name}.bmp")
    assert run_batch(disabled_cleaner, [source], output).image_count == 5
    for path in (source / "edited.bmp", output / "swapped.bmp"):  # with the same size and time
        status = path.stat()
        os.utime(write_image(path, "red"), ns=(status.st_atime_ns, status.st_mtime_ns))
    os.truncate(output / "cut.bmp", 100)
    (output / "gone.bmp").unlink()
    with (output / RECORD_NAME).open("ab") as record:
        record.write(b"\n3 later\n2 torn\n\xff\0")
    with pytest.raises(UndomeError, match=r"cut\.bmp \(and 1 more\) exists"):
        run_batch(disabled_cleaner, [source], output)
    assert run_batch(disabled_cleaner, [source], output, overwrite=True).image_count == 4
    assert all(path.read_bytes() == (output / path.name).read_bytes() for path in source.iterdir())
    assert run_batch(disabled_cleaner, [source], output).skipped_count == 5
    assert run_batch(disabled_cleaner, [source], output, skip_done=False).image_count == 5
    assert (
        run_batch(FileCleaner(model, BackendName.CPU, Options(strength=0), None, True), [source], output).image_count
        == 5
    )


def test_output_paths_of_several_inputs(tmp_path):
    first = write_image(tmp_path / "a/cam/x.bmp")
    second = write_image(tmp_path / "b/cam/x.bmp")
    output = tmp_path / "out"
    assert list_targets([first.parent], output) == list_targets([first, first], output) == ["x.bmp"]
    assert list_targets([first.parent, second], output) == ["cam/x.bmp", "x.bmp"]
    assert (
        list_targets([first.parent, second.parent], output)
        == list_targets([first, second], output)
        == ["a/cam/x.bmp", "b/cam/x.bmp"]
    )


NAMES = ["a.dav", "a.mp4", "a.dav.mp4", "a.dav.2.mp4", "a.264", "a.jpg", "A.dav"]


@given(st.sets(st.tuples(st.sampled_from(["x/c", "y/c", "y/c/c"]), st.sampled_from(NAMES)), min_size=1))
def test_every_file_gets_a_unique_target(tmp_path_factory, files):
    root = tmp_path_factory.mktemp("tree")
    for directory, name in files:
        (root / directory).mkdir(parents=True, exist_ok=True)
        (root / directory / name).touch()
    assert len(set(list_targets([root / "x/c", root / "y/c"], root / "out"))) == len(files)


def test_no_original_is_overwritten(tmp_path):
    directory = tmp_path / "a"
    for index, name in enumerate(("x.bmp", "a/x.bmp")):
        os.utime(write_image(directory / name), (index, index))
    standalone_image = write_image(tmp_path / "loose.bmp")
    for sources, output in (
        ([directory], tmp_path),  # a/a/x.bmp would become a/x.bmp
        ([directory], directory / "new/.."),
        ([directory, standalone_image], directory),
        ([directory, standalone_image], tmp_path),
    ):
        with pytest.raises(UndomeError, match="never overwrites"):
            plan_batch(sources, output, [])


def test_a_glob_may_match_the_earlier_output(disabled_cleaner, tmp_path):
    sources = [write_image(tmp_path / "a.bmp"), write_image(tmp_path / "b.bmp")]
    output = tmp_path / "out"
    run_batch(disabled_cleaner, sources, output)
    assert run_batch(disabled_cleaner, [*sources, output], output).skipped_count == 2
    assert len(list_files(output)) == 2


def test_case_variants_do_not_replace_each_other(disabled_cleaner, tmp_path):
    first = write_image(tmp_path / "in/A/x.bmp")
    second = write_image(tmp_path / "in/a/x.bmp", "red")
    (tmp_path / "out/A").mkdir(parents=True)
    (tmp_path / "out/a").symlink_to("A")
    assert run_batch(disabled_cleaner, [tmp_path / "in"], tmp_path / "out").failed_sources == [second]
    assert (tmp_path / "out/A/x.bmp").read_bytes() == first.read_bytes()
    assert run_batch(disabled_cleaner, [tmp_path / "in"], tmp_path / "other").image_count == 2


def test_a_full_disk_ends_the_run(disabled_cleaner, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    sources = [write_image(tmp_path / f"{index}.bmp") for index in range(20)]
    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    statistics = run_batch(disabled_cleaner, sources, tmp_path / "out")
    assert 16 <= statistics.remaining_count == 20 - len(statistics.failed_sources) < 20
    assert not list_files(tmp_path / "out")


@pytest.mark.slow
def test_sigint_reports_progress_and_leaves_only_complete_files(tmp_path):
    first = write_image(tmp_path / "in/first.bmp")
    output = tmp_path / "out"
    for index in range(2000):
        os.link(first, first.with_stem(str(index)))
    with run_process(*UNDOME, "clean", first.parent, "-o", output, stdout=subprocess.PIPE, text=True) as process:
        wait_until((output / RECORD_NAME).exists, "the first image")
        process.send_signal(signal.SIGINT)
        summary = process.communicate(timeout=60)[0]
    written = list_files(output)
    assert process.returncode == 130
    assert f"{2001 - len(written)} left" in summary
    assert all((output / name).read_bytes() == first.read_bytes() for name in written)
