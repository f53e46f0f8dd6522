"""Merges the `defaults:` section into each camera, for the settings that the camera omits."""

from contextlib import suppress
from typing import Any

from undome.config.address import RtspAddress
from undome.config.key_locations import DEFAULTS, KeyPath
from undome.errors import UndomeError

PER_CAMERA_SETTINGS = ("url", "publish", "publish_raw", "onvif")
# A camera that sets one key of a group inherits no key of that group.
EXCLUSIVE_GROUPS = ({"password", "password_file"}, {"crf", "bitrate"})


def _merge_settings(defaults: Any, overrides: Any) -> Any:
    if not isinstance(defaults, dict) or not isinstance(overrides, dict):
        return overrides
    excluded = set().union(*(group for group in EXCLUSIVE_GROUPS if group & overrides.keys()))
    inherited = {name: value for name, value in defaults.items() if name not in excluded}
    return inherited | {name: _merge_settings(defaults.get(name), value) for name, value in overrides.items()}


def _merge_camera(defaults: dict[str, Any], camera: Any) -> Any:
    """Credentials in a camera's URL override the defaults too, since the default password could lock its account."""
    url_keys: set[str] = set()
    with suppress(ValueError, LookupError, TypeError):  # schema validation reports these errors
        address = RtspAddress.parse(str(camera["url"]))
        url_keys = ({"username"} if address.username else set()) | (EXCLUSIVE_GROUPS[0] if address.password else set())
    return _merge_settings({name: value for name, value in defaults.items() if name not in url_keys}, camera)


def apply_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    defaults = settings.get(DEFAULTS, {})
    cameras = settings.get("cameras", {})
    if not isinstance(defaults, dict):
        raise UndomeError(f"{DEFAULTS}: must hold settings, one `key: value` to a line")
    if key := next((name for name in PER_CAMERA_SETTINGS if name in defaults), None):
        raise UndomeError(f"{DEFAULTS}.{key}: two cameras cannot share it. Set it on each camera")
    if isinstance(cameras, dict):
        cameras = {name: _merge_camera(defaults, camera) for name, camera in cameras.items()}
    return {name: value for name, value in settings.items() if name != DEFAULTS} | {"cameras": cameras}


def _count_existing_keys(settings: Any, path: KeyPath) -> int:
    """The number of leading keys of `path` that exist in `settings`."""
    has_key = path and isinstance(settings, dict) and path[0] in settings
    return 1 + _count_existing_keys(settings[path[0]], path[1:]) if has_key else 0


def find_source_path(settings: dict[str, Any], path: KeyPath) -> KeyPath:
    """Maps a `path` in the merged settings to the path where the user wrote the value."""
    inherited = DEFAULTS, *path[2:]
    is_inherited = (
        path[:1] == ("cameras",)
        and _count_existing_keys(settings, inherited) - 1 > _count_existing_keys(settings, path) - 2
    )
    return inherited if is_inherited and len(path) > 2 else path
