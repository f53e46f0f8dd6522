"""Detects out-of-memory errors, which each library reports differently."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from undome.errors import UndomeError

# The messages of ONNX Runtime, OpenCV, the dynamic loader, and Python when it cannot allocate a thread's stack.
OUT_OF_MEMORY_PATTERN = re.compile(
    "failed to allocate|bad_alloc|insufficient memory|failed to map segment|start new thread", re.I
)


def is_out_of_memory(error: BaseException | None) -> bool:
    if error is None:
        return False
    return (
        isinstance(error, MemoryError)
        or bool(OUT_OF_MEMORY_PATTERN.search(str(error)))
        or is_out_of_memory(error.__context__)
    )


@contextmanager
def translate_memory_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise UndomeError(f"{path}: there is not enough memory to clean it. Allow more, or scale it down.") from error
