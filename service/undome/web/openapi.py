"""Shared parts of the OpenAPI document, which the page /docs renders."""

from typing import Any

type Responses = dict[int | str, dict[str, Any]]

NO_CAMERA_RESPONSES: Responses = {404: {"description": "No camera has this name"}}
JPEG_RESPONSES: Responses = {200: {"description": "A JPEG", "content": {"image/jpeg": {}}}}


def build_examples(*arguments: str) -> dict[str, Any]:
    """Each argument is a `curl` command line without `curl`. The page replaces HOST with its own address."""
    return {"x-codeSamples": [{"lang": "Shell", "source": f"curl {argument}"} for argument in arguments]}
