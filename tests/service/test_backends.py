"""One suite for every back end. Those that need a GPU skip without one, and say why."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial

import cv2
import numpy as np
import pytest

from rig.fake_gpu import (
    SMALL_BATCHES,
    FakeProvider,
    FakeTensorRt,
    open_fake_torch_backend,
    open_format_1_model,
    use_small_batches,
)
from undome.errors import UndomeError
from undome.filter.estimate import EstimateRequest
from undome.filter.image import clean_image
from undome.filter.options import Mode, Options
from undome.filter.sample import Sample
from undome.filter.yuv import BT709, JPEG_COLOUR, Colour, Yuv
from undome.inference.backends.batched import BatchConfig, BatchedEstimator
from undome.inference.backends.candidates import CANDIDATES, open_gpu_estimator
from undome.inference.backends.driver import find_gpu
from undome.inference.backends.onnx_cuda import OnnxCudaBackend
from undome.inference.backends.onnx_runtime import OnnxRuntimeBackend
from undome.inference.backends.staged import StagedEstimator
from undome_export.torch_backend import TorchBackend
from undome_models.render.scene import DomeScene

SMALL = (320, 180)  # estimated at 640x512, in 9 tiles
SMALL_GRID = (16, 20)
BACKENDS = ["cpu", "torch", "cuda", "tensorrt"]


def skip_if_unavailable(name, model):
    if name in ("cuda", "tensorrt"):
        try:
            find_gpu()
            CANDIDATES[name](model)
        except UndomeError as error:
            pytest.skip(str(error))


@pytest.fixture(scope="module", params=[*BACKENDS, "batched on the CPU"])
def backend(request, model):
    if request.param not in CANDIDATES:
        return BatchedEstimator([TorchBackend.load_model(model)], BatchConfig((1, 2, 3), max_captured_sizes=0))
    skip_if_unavailable(request.param, model)
    return CANDIDATES[request.param](model).open()


@pytest.fixture(scope="module")
def references(model):
    """Staged, in fp32, on the CPU: PyTorch from the checkpoint, and ONNX Runtime from the exported graphs."""
    return {"torch": StagedEstimator(TorchBackend.load_model(model)), "cpu": StagedEstimator(OnnxRuntimeBackend(model))}


@pytest.fixture
def reference(request, references):
    """Never the library under test."""
    return references["torch" if request.node.callspec.params["backend"] == "cpu" else "cpu"]


@cache
def render_ring(size, time_s=0):
    return DomeScene(size).render_reflected(time_s)


def create_request(image, colour=JPEG_COLOUR, **thresholds):
    return EstimateRequest(Sample.from_frame(Yuv.from_rgb(image, colour)), **thresholds)


def estimate_one(estimator, request):
    return estimator.estimate_batch([request])[0]


def clean_with_estimator(estimator, image, mode=Mode.AUTO):
    return clean_image(partial(estimate_one, estimator), image, Options(mode)).picture


def assert_same_estimate(actual, expected):
    assert actual.confidence == pytest.approx(expected.confidence, abs=0.02)
    for name in ("preview", "layer"):
        assert (getattr(actual, name) is None) == (getattr(expected, name) is None)
        assert getattr(expected, name) is None or cv2.PSNR(getattr(actual, name), getattr(expected, name)) > 48


@pytest.mark.parametrize("size", [(1920, 1080), (641, 363), (256, 200)])
def test_it_removes_a_ring_as_the_reference_does(backend, reference, size):
    image = render_ring(size)
    truth = DomeScene(size).render_clean(0)
    result = clean_with_estimator(backend, image)
    assert cv2.PSNR(result, truth) > cv2.PSNR(image, truth) + 4
    assert cv2.PSNR(result, clean_with_estimator(reference, image)) > 52


def test_it_returns_a_clean_image_unchanged(backend):
    image = DomeScene((960, 540)).render_clean(0)
    assert clean_with_estimator(backend, image) is image


def test_it_keeps_no_state_between_frames(backend):
    image = render_ring(SMALL)
    first = estimate_one(backend, create_request(image))
    first_layer = first.layer.copy()
    for other in (image[:, ::-1].copy(), render_ring((256, 256), 1)):
        estimate_one(backend, create_request(other))
    assert np.array_equal(first.layer, first_layer)
    assert np.array_equal(estimate_one(backend, create_request(image)).layer, first_layer)


def test_a_batch_of_mixed_cameras_gives_each_its_own_result(backend, reference):
    image = render_ring(SMALL)
    ringed = create_request(image)
    requests = [
        ringed,
        create_request(render_ring((256, 256), 1)),
        create_request(DomeScene(SMALL).render_clean(0)),
        create_request(image[::-1, ::-1].copy(), Colour(BT709, full_range=False), min_confidence=0),
        create_request(image[:, :316].copy()),  # another size, with the same padded size
        replace(ringed, known_preview=estimate_one(reference, ringed).preview),
    ]
    estimates = backend.estimate_batch(requests)
    assert [estimate.layer is not None for estimate in estimates] == [True, True, False, True, True, False]
    for request, estimate in zip(requests, estimates, strict=True):
        assert_same_estimate(estimate, estimate_one(reference, request))


def test_it_converts_colour_itself(backend):
    requests = [create_request(render_ring((640, 360)), colour) for colour in (Colour(), Colour(BT709, False))]
    full, limited = backend.estimate_batch(requests)
    assert np.abs(full.layer.astype(int) - limited.layer).mean() < 1


@pytest.mark.parametrize("level", [0, 255])
def test_a_flat_frame_gives_a_finite_confidence(backend, level):
    request = create_request(np.full((180, 320, 3), level, np.uint8), min_confidence=0)
    assert 0 <= estimate_one(backend, request).confidence <= 1


def open_fake(name, model, monkeypatch):
    use_small_batches(monkeypatch, SMALL_GRID)
    if name == "fake tensorrt":
        return FakeTensorRt(model).open_estimator()
    if name == "fake torch":
        return open_gpu_estimator(partial(open_fake_torch_backend, model, monkeypatch), SMALL_BATCHES)
    FakeProvider(monkeypatch)
    return open_gpu_estimator(partial(OnnxCudaBackend, model), SMALL_BATCHES)


@pytest.mark.parametrize("name", ["fake tensorrt", "fake cuda", "fake torch", "torch", "cuda", "tensorrt"])
def test_concurrent_batches_get_their_own_results(name, model, references, monkeypatch):
    """The fakes run CUDA graphs for `SMALL`, and plain runs for the other size."""
    skip_if_unavailable(name, model)
    estimator = CANDIDATES[name](model).open() if name in CANDIDATES else open_fake(name, model, monkeypatch)
    image = render_ring(SMALL)
    images = [image, image[:, ::-1].copy(), image[::-1].copy(), render_ring((256, 256), 1)]
    requests = [create_request(image, min_confidence=0) for image in images]
    expected = references["cpu"].estimate_batch(requests)
    batches = [[0, 1], [2], [3, 1]] * (1 if name.startswith("fake") or estimator.concurrency == 1 else 20)
    with ThreadPoolExecutor(3) as threads:
        results = threads.map(estimator.estimate_batch, [[requests[index] for index in batch] for batch in batches])
    for batch, estimates in zip(batches, results, strict=True):
        for index, estimate in zip(batch, estimates, strict=True):
            assert_same_estimate(estimate, expected[index])


@pytest.mark.parametrize("name", ["fake tensorrt", "fake cuda", "cuda", "tensorrt"])
def test_a_model_of_format_1_serves_on_a_gpu(name, monkeypatch):
    model = open_format_1_model()
    skip_if_unavailable(name, model)
    estimator = CANDIDATES[name](model).open() if name in CANDIDATES else open_fake(name, model, monkeypatch)
    image = render_ring(SMALL)
    expected = clean_with_estimator(StagedEstimator(OnnxRuntimeBackend(model)), image, Mode.ALWAYS)
    assert not np.array_equal(expected, image)
    assert cv2.PSNR(clean_with_estimator(estimator, image, Mode.ALWAYS), expected) > 52


def test_serving_loads_no_torch_and_sends_no_telemetry(tmp_path):
    script = (
        "import sys, undome.inference.client\n"
        "assert 'numba' not in sys.modules\n"
        "import undome_cli.main, undome.web.app, undome.inference.server, undome.worker.process\n"
        "import undome_models.data.capture\n"
        "from undome_models.evaluation import comparison, grading_app, video\n"
        "from undome.inference import model\n"
        "from undome.inference.backends import selection\n"
        "selection.BackendSelector(model.Model.open(), selection.BackendName.CPU)\n"
        "assert not {'torch', 'scipy', 'matplotlib'} & sys.modules.keys()"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    subprocess.run([sys.executable, "-c", script], env=environment | {"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.iterdir())
