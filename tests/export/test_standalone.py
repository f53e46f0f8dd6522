"""The standalone ONNX file, as another program would use it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
from typer.testing import CliRunner

import undome
from undome.errors import UndomeError
from undome.filter.estimate import DEFAULT_MIN_CONFIDENCE
from undome.filter.image import clean_image
from undome.filter.options import Options
from undome.inference.backends import candidates
from undome.inference.backends.onnx_runtime import onnxruntime
from undome.inference.backends.self_check import compute_rms_error, load_check_image
from undome.inference.model import CHECKPOINT
from undome_cli.app import app
from undome_export import export
from undome_export.graphs import create_stages
from undome_export.standalone import StandaloneFilter
from undome_models.catalogue import build_network, load_checkpoint
from undome_models.network.checkpoint import save_checkpoint
from undome_models.network.contract import NetworkConfig
from undome_models.render.scene import DomeScene

SIZE = (640, 360)
DOCS = Path(__file__).parents[2] / "docs/export.md"


def run_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def run_file(path, images):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(["cleaned", "confidence"], {"image": np.stack(images)})


def convert_to_grey(image):
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


@pytest.fixture(scope="module")
def onnx_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("standalone") / "undome.onnx"
    assert run_cli("export", "--standalone", "--size", "640x360", "-o", path).exit_code == 0
    assert list(path.parent.iterdir()) == [path]
    return path


@pytest.mark.slow
def test_a_batch_matches_undome_clean_and_clean_images_are_unchanged(onnx_path):
    scene = DomeScene(SIZE)
    ringed = [
        scene.render_reflected(0),
        load_check_image(SIZE)[:, ::-1].copy(),
        convert_to_grey(scene.render_reflected(1)),
    ]
    clean = [scene.render_clean(0), np.zeros_like(ringed[0])]
    cleaned, confidences = run_file(onnx_path, ringed + clean)
    assert (cleaned.dtype, confidences.shape) == (np.uint8, (5,))
    for image, result, confidence in zip(ringed + clean, cleaned, confidences, strict=True):
        expected = undome.clean(image, backend="cpu")
        assert confidence == pytest.approx(expected.confidence, abs=0.02)
        assert compute_rms_error(result, expected.picture) < 1
        assert (result <= image).all()
    assert min(map(compute_rms_error, cleaned[:3], ringed, strict=True)) > 3
    assert np.array_equal(cleaned[2], convert_to_grey(cleaned[2]))
    assert np.array_equal(cleaned[3:], clean)


@pytest.mark.slow
def test_the_documented_example_runs_without_undome(onnx_path, tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)
    (tmp_path / "undome.onnx").write_bytes(onnx_path.read_bytes())
    image = DomeScene(SIZE).render_reflected(0)
    cv2.imwrite(tmp_path / "frame.png", image[..., ::-1])
    script = f"import sys\n{example}\nassert not {{'undome', 'torch'}} & sys.modules.keys()"
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert np.array_equal(cv2.imread(tmp_path / "cleaned.png")[..., ::-1], run_file(onnx_path, [image])[0][0])


@pytest.mark.slow
def test_the_file_has_the_documented_tensors_and_no_local_paths(onnx_path):
    onnx.checker.check_model(onnx_path)
    graph = onnx.load(onnx_path).graph
    shapes = {
        tensor.name: [side.dim_param or side.dim_value for side in tensor.type.tensor_type.shape.dim]
        for tensor in (*graph.input, *graph.output)
    }
    assert shapes == {"image": ["batch", 360, 640, 3], "cleaned": ["batch", 360, 640, 3], "confidence": ["batch"]}
    assert b"site-packages" not in onnx_path.read_bytes()


@pytest.mark.slow
def test_tensorrt_writes_an_engine_beside_the_file(onnx_path, tmp_path, monkeypatch):
    trt = pytest.importorskip("tensorrt_rtx")
    monkeypatch.setattr(candidates, "import_tensorrt", lambda: trt)
    monkeypatch.setattr(export, "export_standalone", lambda _, path, *__: path.write_bytes(onnx_path.read_bytes()))
    run_cli("export", "--standalone", "--size", "640x360", "--tensorrt", "-o", tmp_path / "undome.onnx")
    assert (tmp_path / "undome.engine").stat().st_size > onnx_path.stat().st_size / 2


@pytest.mark.parametrize("size", [(333, 201), (3900, 2200)], ids=["odd and small", "downscaled"])
def test_the_module_resizes_as_the_service_does(model, estimator, size):
    stages = create_stages(load_checkpoint(model.folder / CHECKPOINT), half=False, tiled=False)
    image = load_check_image(size)
    with torch.inference_mode():
        cleaned, confidence = StandaloneFilter(stages, size, tile_by_tile=False)(torch.from_numpy(image)[None])
    assert confidence.item() >= DEFAULT_MIN_CONFIDENCE
    assert compute_rms_error(cleaned[0].numpy(), clean_image(estimator, image, Options()).picture) < 1


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--fp16"], ["--tiled"]], ids=str)
def test_a_published_network_exports(tmp_path, flags):
    """The command itself compares the file with the service's result."""
    torch.manual_seed(0)
    network = build_network(NetworkConfig(architecture="dadnet", width=0.03))
    save_checkpoint(network, tmp_path / CHECKPOINT)
    result = run_cli("export", tmp_path, "--standalone", "--size", "400x240", *flags, "-o", tmp_path / "dadnet.onnx")
    assert "grey levels (RMS) from PyTorch" in result.stdout
    image = load_check_image((400, 240))
    (cleaned,), _ = run_file(tmp_path / "dadnet.onnx", [image])
    assert (cleaned <= image).all()
    assert compute_rms_error(cleaned, image) > 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--standalone --size 1080p -o a.onnx", "--size is '1080p'"),
        ("--standalone --size 0x100 -o a.onnx", "at least 16"),
        ("--standalone --size 99999x99999 -o a.onnx", "at most"),
        ("--standalone -o model", r"ends in \.onnx"),
        ("--size 640x360 -o model", "need --standalone"),
        ("--fp16 -o model", "need --standalone"),
    ],
)
def test_bad_arguments_are_a_clear_error(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UndomeError, match=message):
        run_cli("export", *arguments.split())
    assert not list(tmp_path.iterdir())


def test_the_version_names_the_shipped_model(model):
    assert re.fullmatch(rf"undome \d+\.\d+\S*, model {model.hash}\n", run_cli("--version").stdout)
