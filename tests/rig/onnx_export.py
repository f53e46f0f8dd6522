from functools import cache

import pytest
from torch.onnx._internal._lazy_import import onnxscript_apis


@pytest.fixture(scope="session", autouse=True)
def cache_onnx_operators():
    """The exporter would list its operators again for every graph, which takes a second each time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnxscript_apis, "get_torchlib_ops", cache(onnxscript_apis.get_torchlib_ops))
        yield
