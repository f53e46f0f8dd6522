"""Reads a small HTTP body into memory."""

from collections.abc import AsyncIterable


async def read_limited_body(chunks: AsyncIterable[bytes], max_bytes: int) -> bytes | None:
    """Returns None as soon as the body exceeds `max_bytes`."""
    data = bytearray()
    async for chunk in chunks:
        data += chunk
        if len(data) > max_bytes:
            return None
    return bytes(data)
