"""Removes dome-cover reflections from video and pictures.

Every one of undome's processes imports this, so it loads nothing until one of its names is used.
"""

__all__ = ["Cleaned", "UndomeError", "clean"]

TYPE_CHECKING = False  # type checkers take it as true, and `typing` is not loaded
if TYPE_CHECKING:
    from undome.cleaning.interface import Cleaned, clean
    from undome.errors import UndomeError
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'undome' has no attribute {name!r}")
        from undome.cleaning import interface

        return getattr(interface, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
