import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from undome.filter import tiling
from undome.filter.sample import BLOCK, MAX_BLOCKS, Sample, allocate_frame_inputs, compute_working_size
from undome.filter.yuv import Colour, Yuv
from undome.media.images import MAX_PIXELS

blocks = st.integers(8, 40)


def stitch_tiles(tables, tiles):
    weighted = tiles * tables["feathers"][:, 0, :, None] * tables["feathers"][:, 1, None, :]
    return np.vstack([np.zeros(16), weighted.reshape(-1, 16)])[tables["sources"]].sum(axis=1)


def test_1080p_is_45_tiles():
    assert len(tiling.plan_tiles(np.full((34, 60), 255))["segments"]) == 45


@given(blocks, blocks, st.integers(0, 99), st.floats(0.01, 1))
def test_cutting_and_stitching_gives_the_frame_back_wherever_there_is_layer(rows, columns, seed, fraction):
    rng = np.random.default_rng(seed)
    peaks = (rng.random((rows, columns)) < fraction) * 255
    peaks[rng.integers(rows), rng.integers(columns)] = 255
    frame, tables = rng.random((rows * 16 * columns, 16)), tiling.plan_tiles(peaks)
    assert np.allclose(
        stitch_tiles(tables, frame[tables["segments"]].reshape(-1, 128, 128)), frame[tables["targets"]], atol=1e-5
    )
    assert sorted(tables["targets"]) == np.flatnonzero(np.repeat(peaks, 16, axis=0)).tolist()


@given(blocks, blocks, st.integers(0, 99))
def test_tiles_that_disagree_leave_no_seam(rows, columns, seed):
    tables = tiling.plan_tiles(np.full((rows, columns), 255))
    levels = np.random.default_rng(seed).random((len(tables["segments"]), 1, 1))
    frame = np.zeros((rows * 16 * columns, 16))
    frame[tables["targets"]] = stitch_tiles(tables, levels * np.ones((128, 128)))
    frame = frame.reshape(rows * 16, -1)
    assert max(np.abs(np.diff(frame, axis=axis)).max() for axis in (0, 1)) <= 1 / 16 + 1e-5


def test_only_tiles_with_a_layer_run():
    peaks = np.zeros((34, 60), np.uint8)
    peaks[2, 2] = 255
    assert len(tiling.plan_tiles(peaks)["segments"]) == 1


@given(st.integers(1, 20000), st.integers(1, 20000))
@example(4096, 576)
@example(4065, 580)
@example(1538, 1534)
@example(8192, 4320)
def test_any_frame_fits_one_call(columns, rows):
    columns, rows = compute_working_size(columns, min(rows, MAX_PIXELS // columns))
    planes = (np.zeros((rows // step, columns // step), np.uint8) for step in (1, 2, 2))
    size = Sample(Yuv(*planes, Colour()), 1).upscale_if_small().frame.size
    across, down = (-(-side // BLOCK) for side in size)
    assert min(across, down) >= 8
    assert across * down <= MAX_BLOCKS
    assert len(tiling.compute_axis(across).starts) * len(tiling.compute_axis(down).starts) <= tiling.MAX_TILES


@given(blocks, blocks, st.integers(0, 255), st.integers(0, 255))
def test_one_lit_cell_of_the_preview_lights_its_block(rows, columns, row, column):
    preview = np.zeros((256, 256, 3), np.uint8)
    preview[row, column, 2] = 99
    peaks = tiling.compute_block_peaks(preview, rows, columns)
    assert peaks[int((row + 0.5) / 256 * rows), int((column + 0.5) / 256 * columns)] == 99
    assert np.count_nonzero(peaks) <= 4


@given(blocks, blocks)
def test_the_plan_for_all_tiles_gives_the_segments_in_frame_order(rows, columns):
    frame = np.random.default_rng(0).random((rows * 16 * columns, 16))
    tables = tiling.plan_all_tiles((rows, columns))
    assert np.allclose(stitch_tiles(tables, frame[tables["segments"]].reshape(-1, 128, 128)), frame, atol=1e-5)


def test_a_sample_is_padded_with_its_edge_pixels_into_its_own_batch_entry():
    planes = [np.random.default_rng(0).integers(1, 256, (270 // step, 500 // step), np.uint8) for step in (1, 2, 2)]
    sample = Sample(Yuv(planes[0][:, ::-1], *planes[1:], Colour()), 500 / 270)
    inputs = allocate_frame_inputs(sample.grid, 3)
    sample.write_inputs(inputs, 1)
    assert np.array_equal(inputs["luma"][1, 0], np.pad(sample.frame.y, ((0, 18), (0, 12)), mode="edge"))
    assert np.array_equal(inputs["chroma"][1, 1], np.pad(sample.frame.v, ((0, 9), (0, 6)), mode="edge"))
    assert inputs["aspect"].tolist() == pytest.approx([1, 512 / 288, 1])
    assert not inputs["luma"][::2].any()
