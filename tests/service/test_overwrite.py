"""`undome clean` replaces only its own unmodified outputs, unless `--overwrite` is given."""

import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from rig import clips
from rig.programs import run_undome
from undome.choices import BackendName
from undome.cleaning.batch import Batch
from undome.cleaning.done import RECORD_NAME
from undome.cleaning.file_cleaner import FileCleaner
from undome.cleaning.plan import plan_batch
from undome.errors import UndomeError
from undome.filter.options import Mode, Options

MTIME_S = 1_000_000_000
# From the last release with format 1, run with default options on `write_image("in/a.bmp")`.
FORMAT_1_RECORD = b"\n1 2892a7b254d660549460da4c2aa9261c"


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_batch(model):
    def run(source, output, skip_done=False, overwrite=False, on_progress=lambda *_: None):
        cleaner = FileCleaner(model, BackendName.CPU, Options(Mode.OFF), None, True)
        batch = Batch(plan_batch([Path(source)], Path(output), []), Path(output), cleaner, skip_done, overwrite)
        batch.run_jobs(print, on_progress)
        return batch.statistics

    return run


def write_image(name, colour="grey", size=(32, 32)):
    """All images have the same modification time, as two cameras' stills of one moment do."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path)
    os.utime(path, (MTIME_S, MTIME_S))
    return path


def read_tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("source", "output", "original"),
    [
        ("monday", "tuesday", "tuesday/b.bmp"),
        ("monday", "monday/cam2", "monday/cam2/b.bmp"),
        ("monday", "new/../tuesday", "tuesday/b.bmp"),
        ("monday/b.bmp", "tuesday", "tuesday/b.bmp"),
        ("monday/b.bmp", "other.bmp", "other.bmp"),
    ],
)
def test_an_original_is_replaced_only_with_overwrite(tmp_path, source, output, original):
    write_image("monday/a.bmp")
    expected_bytes = write_image("monday/b.bmp").read_bytes()
    write_image(original, "red")
    tree = read_tree()
    arguments = "clean", tmp_path / source, "-o", tmp_path / output, "--mode", "off"
    result = run_undome(*arguments)
    assert result.returncode == 1
    assert f"{Path(original).name} exists" in result.stderr
    assert "--overwrite" in result.stderr
    assert read_tree() == tree
    run_undome(*arguments, "--overwrite", check=True)
    assert Path(original).read_bytes() == expected_bytes
    run_undome(*arguments, "--strength", 0.5, check=True)


def test_overwrite_does_not_replace_an_input(tmp_path):
    path = tmp_path / write_image("a.bmp")
    assert "never overwrites" in run_undome("clean", path, "-o", path, "--overwrite").stderr


def test_an_earlier_run_does_not_expose_the_other_files_in_its_directory(run_batch):
    write_image("in/a.bmp")
    write_image("in/old/b.bmp", "red")
    run_batch("in", "in/old")
    write_image("in/b.bmp")
    with pytest.raises(UndomeError, match=r"old/b\.bmp exists"):
        run_batch("in", "in/old", skip_done=True)


def test_an_output_with_one_edited_byte_and_its_old_mtime_is_kept(run_batch):
    write_image("in/a.bmp", size=(1024, 1024))
    run_batch("in", "out")
    with Path("out/a.bmp").open("r+b") as file:
        file.seek(100_000)  # between two blocks of the fingerprint
        file.write(b"\0")
    os.utime("out/a.bmp", (MTIME_S, MTIME_S))
    with pytest.raises(UndomeError, match="--overwrite"):
        run_batch("in", "out")


def test_a_link_is_kept(run_batch):
    write_image("in/a.bmp")
    Path("out").mkdir()
    Path("out/a.bmp").symlink_to("unmounted/a.bmp")
    with pytest.raises(UndomeError, match="--overwrite"):
        run_batch("in", "out")


def test_an_output_is_recognised_after_a_move_a_touch_and_from_another_root(run_batch):
    write_image("in/day/a.bmp")
    run_batch("in", "out")
    shutil.copytree("out", "moved")
    Path("moved/day/a.bmp").touch()
    expected_bytes = write_image("in/day/a.bmp", "red").read_bytes()
    run_batch("in/day", "moved/day")
    assert Path("moved/day/a.bmp").read_bytes() == expected_bytes
    assert run_batch("in", "moved").failed_sources == []


@pytest.mark.parametrize("name", ["a.bmp", "a.mp4"])
def test_a_file_that_appears_during_the_run_is_kept(run_batch, name):
    Path("in").mkdir()
    source = Path("in", name)
    if name == "a.bmp":
        write_image(source)
    else:
        clips.write_video(source.absolute(), clips.render_images(1, ring=False))
    statistics = run_batch("in", "out", on_progress=lambda *_: Path("out", name).write_text("original"))
    assert statistics.failed_sources == [source]
    assert {path.name for path in Path("out").iterdir()} <= {name, RECORD_NAME}


def test_a_record_of_format_1_identifies_an_unmodified_output(run_batch):
    write_image("in/a.bmp")
    write_image("out/a.bmp", "red")
    Path("out", RECORD_NAME).write_bytes(FORMAT_1_RECORD)
    with pytest.raises(UndomeError, match="--overwrite"):
        run_batch("in", "out")
    write_image("out/a.bmp")
    assert run_batch("in", "out").failed_sources == []
