import json
import shutil
from functools import partial

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from undome.errors import UndomeError
from undome.filter.estimate import EstimateRequest, estimate_in_stages
from undome.filter.image import clean_image
from undome.filter.options import Mode, Options
from undome.filter.sample import Sample
from undome.filter.yuv import Yuv
from undome.inference.backends.onnx_runtime import OnnxRuntimeBackend, onnxruntime
from undome.inference.model import CHECKPOINT, MANIFEST, Model
from undome_export.export import open_on_cpu
from undome_export.onnx_files import trace_module
from undome_export.torch_backend import TorchBackend
from undome_models.catalogue import load_checkpoint
from undome_models.network.checkpoint import save_checkpoint
from undome_models.render.scene import DomeScene


def clean_with_estimator(estimator, image):
    return clean_image(lambda request: estimator.estimate_batch([request])[0], image, Options(Mode.ALWAYS)).picture


@pytest.fixture(scope="module")
def network(model):
    return load_checkpoint(model.folder / CHECKPOINT)


@pytest.mark.parametrize("size", [(1920, 1080), (1001, 333), (300, 700)])
def test_the_shipped_graphs_agree_with_pytorch_within_one_grey_level(model, network, size):
    image = DomeScene(size).render_reflected(0)
    backends = OnnxRuntimeBackend(model), TorchBackend(network)
    exported, original = (clean_image(partial(estimate_in_stages, backend), image, Options()) for backend in backends)
    assert cv2.absdiff(exported.layer, original.layer).max() <= 1
    # Where the layer rounds the other way, a nearly black pixel under a bright ring can move by two or three.
    assert (cv2.absdiff(exported.picture, original.picture) > 1).mean() < 1e-4


def test_half_precision_costs_under_a_tenth_of_a_decibel(model):
    scene = DomeScene((480, 270))
    single, half = (
        cv2.PSNR(clean_with_estimator(open_on_cpu(model, half), scene.render_reflected(0)), scene.render_clean(0))
        for half in (False, True)
    )
    assert abs(single - half) < 0.1


def test_gpu_graphs_avoid_atan_which_has_no_cuda_kernel():
    class Angles(torch.nn.Module):
        def forward(self, slopes):
            return slopes.atan()

    slopes = np.tan(np.linspace(-1.5707963, 1.5707963, 400_000)).astype(np.float32)
    exported = trace_module(Angles().eval(), {"slopes": torch.from_numpy(slopes)}, ["angles"], None, for_gpu=True)
    assert "Atan" not in {node.op_type for node in exported.graph.node}
    session = onnxruntime.InferenceSession(exported.SerializeToString(), providers=["CPUExecutionProvider"])
    (angles,) = session.run(None, {"slopes": slopes})
    assert np.abs(angles - np.arctan(slopes)).max() < 2e-6


def test_tile_seams_do_not_show(estimator):
    layer = estimator(
        EstimateRequest(Sample.from_frame(Yuv.from_rgb(DomeScene((1920, 1080)).render_reflected(0))))
    ).layer.astype(float)
    steps = np.abs(np.diff(layer, axis=1)).mean(axis=(0, 2))
    # The cells at which a tile starts or ends, beside cells at the same offset in other blocks.
    edges = np.array([start + offset for start in range(336, 673, 112) for offset in (0, 16)]) - 1
    assert steps[edges].mean() < 1.25 * np.concatenate([steps[edges - 4], steps[edges + 4]]).mean()


def test_the_shipped_model_is_under_15_mb(model):
    assert sum((model.folder / name).stat().st_size for name in model.files) < 14.5e6


def test_a_damaged_foreign_or_newer_model_is_a_clear_error(model, tmp_path):
    with pytest.raises(UndomeError, match="is no model"):
        Model.open(tmp_path)
    copy = shutil.copytree(model.folder, tmp_path / "copy")
    (copy / "tiles.onnx").write_bytes((copy / "tiles.onnx").read_bytes()[:-1])
    with pytest.raises(UndomeError, match=r"tiles\.onnx is missing or damaged"):
        Model.open(copy)
    (copy / MANIFEST).write_text(json.dumps({"undome_format": 99}))
    with pytest.raises(UndomeError, match="Upgrade undome"):
        Model.open(copy)


def test_the_same_weights_are_always_saved_as_the_same_bytes(network, tmp_path):
    saved = set()
    for _ in range(12):  # safetensors alone has two orders, at random
        save_checkpoint(network, path := tmp_path / CHECKPOINT)
        saved.add(path.read_bytes())
    assert len(saved) == 1
    torch.testing.assert_close(load_checkpoint(path).state_dict(), network.state_dict(), rtol=0, atol=0)


def test_a_checkpoint_runs_no_code(tmp_path):
    class CodeRunningPickle:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save(CodeRunningPickle(), tmp_path / "pickled")
    save_file({"weight": torch.zeros(1)}, tmp_path / "foreign")
    for name in ("pickled", "foreign"):
        with pytest.raises(UndomeError, match="checkpoint"):
            load_checkpoint(tmp_path / name)
    assert not (tmp_path / "ran").exists()
