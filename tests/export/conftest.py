from rig.onnx_export import cache_onnx_operators  # noqa: F401
