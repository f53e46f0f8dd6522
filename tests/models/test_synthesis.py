import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import default_collate

from rig.clips import SCENE
from undome.choices import RecipeName
from undome.errors import UndomeError
from undome.filter.tone import CURVE
from undome_models.data import camera, recipes, rendered, scenes
from undome_models.data.backgrounds import Backgrounds
from undome_models.data.photos import list_images
from undome_models.data.pool import PoolSettings, SamplePool
from undome_models.data.recipes import PlateRecipe, ScreenRecipe, blend_dome
from undome_models.data.synthesis import SynthesisSettings, synthesise_pairs
from undome_models.data.training_data import split_training_data
from undome_models.evaluation.held_out import format_caption
from undome_models.network import unrolled
from undome_models.render import outdoors, precipitation
from undome_models.render.reflection import FAMILIES, draw_reflection
from undome_models.render.shapes import Canvas

CPU = torch.device("cpu")


@given(st.integers(0, 10_000), st.sampled_from(list(FAMILIES)), st.sampled_from(list(rendered.ASPECTS)))
def test_a_reflection_is_light_and_the_same_at_any_size(seed, kind, aspect):
    reflection = draw_reflection(np.random.default_rng(seed), aspect, kind)
    small, large = (reflection.render(Canvas(side, side, aspect)) for side in (192, 384))
    assert np.isfinite(small).all()
    assert small.min() >= 0
    assert small.mean() == pytest.approx(large.mean(), rel=0.1, abs=1e-4)


def test_the_veil_family_and_the_held_out_family_are_not_trained_on():
    assert FAMILIES.keys() - rendered.DAY_KINDS.keys() - rendered.NIGHT_KINDS.keys() == {"fog", "stepped"}


def test_the_target_layer_excludes_a_reflections_haze(photographs, monkeypatch):
    reflection = draw_reflection(np.random.default_rng(0), 1, "rims")
    hazy_reflection = replace(reflection, haze=np.full((4, 4, 3), 0.1, np.float32))
    monkeypatch.setattr(rendered, "draw_reflection", lambda *_: hazy_reflection)
    renderer = rendered.Renderer(Backgrounds(list_images(photographs)), (64, 64), 1)
    codes = renderer.render_item(np.random.default_rng(0), "rims", night=False)["codes"]
    assert codes.max() > 0
    assert np.median(codes) == 0


@pytest.mark.parametrize("night", [False, True])
def test_a_veil_raises_the_scenes_black_level_and_leaves_the_target_layer_unchanged(photographs, monkeypatch, night):
    renderer = rendered.Renderer(Backgrounds(list_images(photographs)), (64, 64), 1)
    monkeypatch.setattr(scenes, "FISHEYE_PROBABILITY", 0)
    monkeypatch.setattr(scenes, "VEIL_LIGHT_RANGE", (0.4, 0.4))

    def render_items(veil_probability):
        monkeypatch.setattr(scenes, "VEIL_PROBABILITY", veil_probability)
        return default_collate(
            [renderer.render_item(np.random.default_rng(seed), "barrel", night) for seed in range(12)]
        )

    clear = render_items(0)
    veiled = render_items(1)
    assert torch.equal(veiled["codes"], clear["codes"])
    assert np.quantile(veiled["scene"], 0.2) > np.quantile(clear["scene"], 0.2) + 15


@given(st.integers(0, 10_000), st.sampled_from(list(scenes.DAY_VEILS | scenes.NIGHT_VEILS)))
def test_a_veil_is_non_negative_light_with_a_peak_near_one(seed, render_veil):
    veil = render_veil(np.random.default_rng(seed), Canvas(96, 54, 16 / 9))
    assert veil.shape == (54, 96, 3)
    assert veil.min() >= 0
    assert 0.4 < veil.max() < 6


@pytest.mark.parametrize("add_particles", [precipitation.add_streaks, precipitation.add_flakes])
def test_precipitation_adds_light_to_a_minority_of_pixels(add_particles):
    canvas = Canvas(320, 180, 16 / 9)
    light = np.stack([canvas.create_light() for _ in range(10)])
    for seed, image_light in enumerate(light):
        add_particles(np.random.default_rng(seed), canvas, image_light)
    assert light.min() == 0
    assert 0.002 < (light > 0.01).mean() < 0.5


def test_objects_occlude_painted_lines():
    canvas = Canvas(160, 90, 16 / 9)
    blue_image = np.full((90, 160, 3), (0, 0, 255), np.uint8)
    grounds = [outdoors.render_painted_ground(np.random.default_rng(seed), canvas, blue_image) for seed in range(20)]
    is_unpainted_object = (np.stack(grounds) == blue_image).all(axis=3)
    assert 0.03 < is_unpainted_object.mean() < 0.4


def test_a_mirrored_reflection_keeps_its_centre_and_a_clean_image_has_none():
    count = 64
    codes = torch.zeros(3, 32, 32, dtype=torch.uint8)
    codes[:, 7:9, 23:25] = 200
    item = {
        "scene": codes * 0 + 90,
        "lens": codes[:1] * 0 + 255,
        "codes": codes,
        "geometry": torch.tensor([0.25, -0.25, 0.1, 0.1]),
    }
    item |= {"aspect": torch.tensor(1.0), "has_rings": torch.tensor(True), "is_user_data": torch.tensor(False)}
    batch = rendered.compose_batch({name: part.expand(count, *part.shape) for name, part in item.items()})
    for layer, geometry, present in zip(batch["layer"][:, 0], batch["geometry"], batch["present"], strict=True):
        assert layer.any() == present
        if present:
            y, x = (layer.nonzero().float().mean(dim=0) + 0.5) / 32 - 0.5
            assert torch.allclose(geometry, torch.tensor([x, y, 0.1, -0.1 * (x * y).sign()]))
    assert len(batch["geometry"].unique(dim=0)) == 4
    assert 0.6 < batch["present"].mean() < 0.95


def render_group_index(rng, group):
    return {"scene": group, "layer": group, "serial": rng.random()}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_pool_pairs_parts_of_one_group(workers, monkeypatch):
    monkeypatch.setattr("undome_models.data.pool.CPU_BYTES", 1000)
    pool = SamplePool(render_group_index, 8, PoolSettings(CPU, (0,), workers))
    for step in range(20):
        pool.refill(step)
        samples = pool.sample_batch(independent_keys=("scene",))
        assert torch.equal(samples["scene"], samples["layer"])
        assert len(samples["serial"].unique()) == 8
    pool.close()


def test_compression_error_grows_with_the_quantisation_step():
    planes = torch.from_numpy(SCENE.render_clean(0)[:352]).permute(2, 0, 1)[None].float()
    errors = [
        (camera.compress_planes(planes, torch.full((1, 1, 1, 1), step)) - planes).abs().mean() for step in (1e-3, 1, 5)
    ]
    assert errors[0] == 0 < errors[1] < errors[2] < 4


def test_the_rolling_grid_inverts_the_unrolling_grid():
    geometry = torch.tensor([[0.1, -0.05, 0.06, -0.03]])
    aspect = torch.tensor([16 / 9])
    coordinates = unrolled.compute_unrolling_grid(geometry, aspect, 160, 288).permute(0, 3, 1, 2)
    round_trip = unrolled.sample_grid(coordinates, unrolled.compute_rolling_grid(geometry, aspect, 256))[
        0, :, 40:100, 100:180
    ]
    steps = unrolled.compute_cell_centres(256, aspect)
    assert torch.allclose(
        round_trip, torch.stack(torch.meshgrid(steps[100:180], steps[40:100], indexing="xy")), atol=2e-3
    )


def test_the_dome_blend_subtracts_the_overflow_from_the_reflection():
    scene = np.array([[[0.9], [0.2]]], np.float32)
    plate = np.array([[[0.3], [0.4]]], np.float32)
    # One sum passes 1, by 0.2, so 0.2 * 1.1 comes off the reflection.
    image, reflection = blend_dome(scene, plate, attenuation=0.8, excess=1.1)
    assert reflection.ravel() ** 2.2 == pytest.approx([0.08, 0.18], rel=1e-5)
    assert image.ravel() ** 2.2 == pytest.approx([0.8, 0.34], rel=1e-5)


def test_a_plate_is_thresholded_and_stays_centred(photographs, tmp_path, monkeypatch):
    plate = np.full((1080, 1920, 3), 50, np.uint8)
    plate[300:600, 860:1060] = 150
    Image.fromarray(plate).save(tmp_path / "plate.png")
    recipe = PlateRecipe(list_images(photographs), [tmp_path / "plate.png"], (256, 256), 0.25, False)
    for seed in range(3):
        is_lit = recipe(np.random.default_rng(seed)).reflection.any(axis=2)
        assert is_lit.mean() < 0.12
        assert np.nonzero(is_lit)[1].mean() == pytest.approx(127.5, abs=0.6)
    monkeypatch.setattr(recipes, "MAX_TRIES", 2)
    with pytest.raises(UndomeError, match="Lower --threshold"):
        PlateRecipe([tmp_path / "plate.png"], [tmp_path / "plate.png"], (32, 32), 0.9, False)(np.random.default_rng(0))


@given(st.integers(0, 1000))
def test_the_screen_blend_keeps_9_to_18_percent_of_the_darker_image(tmp_path_factory, seed):
    paths = [tmp_path_factory.getbasetemp() / f"grey-{level}.png" for level in (102, 204)]
    for path, level in zip(paths, (102, 204), strict=True):
        Image.new("RGB", (8, 8), (level,) * 3).save(path)
    pair = ScreenRecipe(paths, (4, 4))(np.random.default_rng(seed))
    assert pair.clean == pytest.approx(0.8)
    assert 0.09 <= (pair.reflection.mean() / 0.4) ** 2.2 <= 0.18
    assert pair.reflected == pytest.approx(0.8 + 0.2 * pair.reflection)


@pytest.mark.parametrize("recipe", RecipeName)
def test_a_data_set_is_seeded_and_its_splits_share_no_source(recipe, photographs, tmp_path):
    shutil.copytree(photographs, tmp_path / "dome" / "backgrounds")
    (tmp_path / "dome" / "plates").mkdir()
    for gain in (1, 2):
        Image.fromarray(CURVE.to_bytes(SCENE.dome.light * gain)).save(tmp_path / "dome" / "plates" / f"{gain}.png")

    def write_data_set(name, seed):
        settings = SynthesisSettings(recipe, 4, 0.5, seed, (64, 48), None, 0.25, False)
        return [path.read_bytes() for path in synthesise_pairs(tmp_path / "dome", tmp_path / name, settings)]

    assert write_data_set("one", 1) == write_data_set("same", 1) != write_data_set("other", 2)
    training, held_out = split_training_data(tmp_path / "one")
    assert len(training.pairs) == len(held_out.pairs) == 2
    assert all(pair.reflection.exists() for pair in training.pairs)
    assert all((0.8 <= pair.read_attenuation() < 1) == (recipe == "plates") for pair in training.pairs)
    train, test = (
        {
            source
            for row in csv.DictReader((tmp_path / "one" / split / "pairs.csv").read_text().splitlines())
            for source in row["sources"].split(" + ")
        }
        for split in ("train", "test")
    )
    assert not train & test - {""}
    with pytest.raises(UndomeError, match="not empty"):
        write_data_set("one", 1)


@pytest.mark.parametrize("plates", [0, 3, 4])
def test_the_caption_says_held_out_only_if_the_plates_were(photographs, tmp_path, plates):
    shutil.copytree(photographs, tmp_path / "backgrounds")
    (tmp_path / "plates").mkdir()
    for index in range(plates):
        Image.new("RGB", (64, 64), (index,) * 3).save(tmp_path / "plates" / f"{index}.png")
    text = format_caption(*split_training_data(tmp_path))
    assert ("kept out of training" in text) == (plates != 3) == ("plates that it was trained on" not in text)


def test_invalid_training_data_is_a_clear_error(tmp_path):
    with pytest.raises(UndomeError, match="at least two images"):
        split_training_data(tmp_path)
    (tmp_path / "bad.jpg").write_text("")
    with pytest.raises(UndomeError, match=r"bad\.jpg"):
        Backgrounds(list_images(tmp_path))


def test_the_camera_comes_after_the_glare():
    """Glare that came last would flatten the noise under it."""
    grey = torch.full((32, 3, 64, 64), 0.3)
    reflected, clean = camera.simulate_streams(torch.stack([grey + 0.3, grey]))
    noise = [images.std(dim=(2, 3)).mean() for images in (reflected, clean)]
    assert noise[0].item() == pytest.approx(noise[1].item(), rel=0.1)
    assert noise[0] > 1 / 255
    assert (reflected - clean).mean().item() == pytest.approx(0.3, abs=0.005)
