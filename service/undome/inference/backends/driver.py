"""Whether NVIDIA's driver is installed, and whether it and its GPU are new enough."""

import ctypes
from dataclasses import dataclass

from undome.errors import UndomeError

MIN_CUDA = 13_000
MIN_CAPABILITY = (7, 5)  # CUDA 13 has dropped Maxwell, Pascal and Volta
CAPABILITY_ATTRIBUTES = (75, 76)  # its major and its minor number


@dataclass(frozen=True)
class Gpu:
    name: str
    cuda_version: int  # 13010 for 13.1
    capability: tuple[int, int] = MIN_CAPABILITY

    def __str__(self) -> str:
        return f"{self.name}, compute capability {self.capability[0]}.{self.capability[1]}"


def _query_first_gpu() -> Gpu:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise UndomeError("no NVIDIA driver. Install one, and start a container with the GPU (--gpus all)") from None
    version = ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    major = ctypes.c_int()
    minor = ctypes.c_int()
    if (
        code := driver.cuInit(0)
        or driver.cuDriverGetVersion(ctypes.byref(version))
        or driver.cuDeviceGetName(name, len(name), 0)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), CAPABILITY_ATTRIBUTES[0], 0)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), CAPABILITY_ATTRIBUTES[1], 0)
    ):
        raise UndomeError(
            f"the NVIDIA driver finds no GPU (error {code}). Check nvidia-smi, and start a container with --gpus all. "
            "On a Jetson, undome's user needs the groups video and render"
        )
    return Gpu(name.value.decode(), version.value, (major.value, minor.value))


def find_gpu() -> Gpu:
    """Raises if the back ends cannot use it. The compute capability is checked first, since no upgrade fixes it."""
    gpu = _query_first_gpu()
    if gpu.capability < MIN_CAPABILITY:
        raise UndomeError(
            f"the GPU ({gpu}) is too old to run the model, which needs 7.5: a GTX 16, RTX or T4, or later. "
            "No driver or package changes that. Its video codecs can still be used"
        )
    if gpu.cuda_version < MIN_CUDA:
        raise UndomeError(
            f"the NVIDIA driver is too old (CUDA {gpu.cuda_version // 1000}, not 13). Install driver 580 or later, "
            "or on a Jetson, JetPack 7.2.2"
        )
    return gpu
