import gc
import json
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright
from safetensors.numpy import load_file

from rig import clips
from rig.programs import find_program
from rig.rtsp_proxy import RtspProxy
from undome.choices import BackendName
from undome.inference.backends.selection import BackendSelector
from undome.inference.model import CHECKPOINT, Model, write_manifest
from undome_cli.bench.service_process import UNDOME, ServiceProcess, wait_until
from undome_cli.simulator.camera import simulate_cameras

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
expect.set_options(timeout=30_000)
CUSTOM_TIMEOUTS = (sys.executable, str(Path(__file__).with_name("rig") / "custom_timeouts.py"))
SHORT_TIMEOUTS = {"camera_s": 2, "process_s": 3.5}
# The slowest files start first, and CPU-bound files alternate with files that mostly wait.
FIRST_FILES = (
    "training",
    "recovery",
    "networks",
    "camera_faults",
    "passthrough",
    "importing",
    "bench",
    "standalone",
    "onvif",
    "readers",
    "stream",
    "dashboard",
    "service_faults",
    "backends",
    "security",
)
NO_BACKGROUND_NETWORK_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
# The browser's own interface costs a second of CPU time for each context. The flag replaces Playwright's list.
DISABLED_FEATURES = (
    *("InitialWebUI", "PreloadTopChromeWebUI", "SpareRendererForSitePerProcess"),
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup"),
    *("AimEnabled", "AvoidCorsURLLoaderRestartOnRedirect", "AvoidUnnecessaryBeforeUnloadCheckSync"),
    *("DestroyProfileOnBrowserClose", "HttpsFirstBalancedModeAutoEnable", "HttpsUpgrades", "LensOverlay"),
    *("MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints", "PaintHolding", "PreconnectToSearch"),
    *("SuppressFullscreenFromUnfocusedView", "ThirdPartyStoragePartitioning"),
)


def pytest_configure():
    """Tests run in parallel, so each gets one thread. Child processes inherit this."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collection imports large libraries, whose objects the garbage collector would then scan repeatedly."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"cameras", "launch", "launch_for_module", "browser"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    order = [f"test_{name}" for name in FIRST_FILES]
    items.sort(key=lambda item: order.index(item.path.stem) if item.path.stem in order else len(order))


@pytest.fixture(scope="session", autouse=True)
def _isolate_environment(tmp_path_factory):
    """No test sees the user's settings or generated password. The cache is shared: it holds MediaMTX."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("UNDOME_")]:
            patch.delenv(name)
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def model():
    return Model.open()


@pytest.fixture(scope="session")
def idle_model(model, tmp_path_factory):
    """The shipped model, but its screening never detects a reflection."""
    directory = shutil.copytree(model.folder, tmp_path_factory.mktemp("models") / "idle")
    bias = load_file(directory / CHECKPOINT)["overview.hunch.2.bias"]
    graph = directory / "glance.onnx"
    graph.write_bytes(graph.read_bytes().replace(bias.tobytes(), (bias - 1000).tobytes()))
    write_manifest(directory, tile_by_tile=False)
    return Model.open(directory)


@pytest.fixture(scope="module")
def browser():
    """It resolves box.example to this machine, to simulate a remote host."""
    with sync_playwright() as driver:
        features = f"--disable-features={','.join(DISABLED_FEATURES)}"
        arguments = [*NO_BACKGROUND_NETWORK_FLAGS, features, "--host-resolver-rules=MAP box.example 127.0.0.1"]
        with driver.chromium.launch(executable_path=find_program("chromium"), args=arguments) as chromium:
            yield chromium


@pytest.fixture
def page(browser):
    with browser.new_context(permissions=["clipboard-read"]) as context:
        yield context.new_page()


@pytest.fixture(scope="session")
def estimator(model):
    return BackendSelector(model, BackendName.CPU)


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    return clips.write_video(tmp_path_factory.mktemp("clips") / "ring.ts", clips.render_images(6))


@pytest.fixture(scope="session")
def cameras():
    with simulate_cameras() as simulated:
        yield simulated


@pytest.fixture(scope="session")
def dome(cameras, clip):
    """The address of a camera with a ring."""
    return cameras.play("dome", clip)


@pytest.fixture
def proxy(dome):
    rtsp_proxy = RtspProxy(dome.port)
    yield rtsp_proxy
    rtsp_proxy.close()


def _create_launcher(tmp_path):
    with ExitStack() as stack:

        def launch_service(
            cameras, wait=True, login=None, short_timeouts=False, timeouts=None, directory=tmp_path, **settings
        ):
            timeouts = SHORT_TIMEOUTS if short_timeouts else timeouts
            log = tmp_path / f"{len(list(tmp_path.glob('*.log')))}.log"
            service = ServiceProcess(
                directory,
                {"cameras": cameras, **settings},
                stack.enter_context(log.open("wb")),
                login,
                (*CUSTOM_TIMEOUTS, json.dumps(timeouts)) if timeouts else UNDOME,
            )
            stack.enter_context(service)
            service.log = log
            stack.callback(lambda: print(log.read_text()))
            service.wait_until_published() if wait else service.wait_until_ready()
            return service

        yield launch_service


@pytest.fixture
def launch(tmp_path):
    """Runs `undome serve` with these cameras and settings. Its `log` is a path."""
    yield from _create_launcher(tmp_path)


@pytest.fixture(scope="module")
def launch_for_module(tmp_path_factory):
    yield from _create_launcher(tmp_path_factory.mktemp("service"))


@pytest.fixture(scope="module")
def _shared_service(launch_for_module):
    return launch_for_module({})


@pytest.fixture
def serve_cameras(_shared_service):
    """Adds cameras to the module's running service, which is cheaper than `launch`, and removes them afterwards."""
    service = _shared_service

    def set_cameras(cameras, wait=True):
        service.save_config({"cameras": cameras})
        wait_until(lambda: service.get_cameras().keys() == cameras.keys(), "the new config")
        if wait:
            service.wait_until_published()
        return service

    yield set_cameras
    set_cameras({}, wait=False)
    wait_until(lambda: not any(" " in name for name in service.get_processes()), "the cameras' processes to end")
