"""`/v1/cameras/NAME/episodes`: when glare was removed, and what it looked like."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query, Response
from pydantic import AwareDatetime, BaseModel, Field

from undome.history.database import HistoryError
from undome.history.episodes import Episode, Kind
from undome.history.summary import DAY_S
from undome.runtime.overrides import get_storage_key
from undome.runtime.service import Service
from undome.web.cameras import get_camera_settings
from undome.web.openapi import JPEG_RESPONSES, NO_CAMERA_RESPONSES, Responses, build_examples
from undome.web.responses import RETRY_AFTER_HEADERS

MAX_EPISODES = 5000
UNREADABLE_RESPONSES: Responses = {503: {"description": "The history cannot be read"}}


class GlareEpisode(BaseModel):
    id: int
    start: datetime
    end: datetime | None = Field(description="`null` while it lasts")
    seconds: float = Field(description="Its length so far")
    kind: Kind
    strength: float = Field(description="The highest mean light of the glare over the picture, as a share of white")
    still: str | None = Field(description="The path of its before-and-after picture, if it has one")


def _describe_episode(name: str, stored: Episode, open_episode: Episode | None) -> GlareEpisode:
    is_open = open_episode is not None and open_episode.start_s == stored.start_s
    episode = open_episode if open_episode and is_open else stored  # the stored row may be a minute old
    return GlareEpisode(
        id=stored.id or 0,
        start=datetime.fromtimestamp(episode.start_s, UTC),
        end=None if is_open else datetime.fromtimestamp(episode.end_s, UTC),
        seconds=round(episode.end_s - episode.start_s, 1),
        kind=episode.kind,
        strength=round(episode.strength, 5),
        still=f"/v1/cameras/{name}/episodes/{stored.id}/still" if stored.has_still else None,
    )


@contextmanager
def _translate_history_errors() -> Iterator[None]:
    try:
        yield
    except HistoryError as error:
        raise HTTPException(503, str(error), RETRY_AFTER_HEADERS) from None


def create_router(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1/cameras/{name}/episodes")
    history = service.history

    @router.get(
        "",
        name="episodes",
        responses=NO_CAMERA_RESPONSES | UNREADABLE_RESPONSES,
        openapi_extra=build_examples("'HOST/v1/cameras/lobby/episodes?since=2027-01-04T00:00:00Z'"),
    )
    def list_episodes(
        name: str,
        since: Annotated[AwareDatetime | None, Query(description="Only those that lasted until then or later")] = None,
        before: Annotated[AwareDatetime | None, Query(description="Only those that started before then")] = None,
        limit: Annotated[
            int, Query(ge=1, le=MAX_EPISODES, description="For more, ask again with `before`")
        ] = MAX_EPISODES,
    ) -> list[GlareEpisode]:
        """The times when glare was removed, the newest first."""
        history_key = get_storage_key(name, get_camera_settings(service, name))
        since_s = max(since.timestamp() if since else 0, time.time() - history.days * DAY_S)
        if (open_episode := history.get_open_episode(history_key)) and since_s <= time.time():
            since_s = min(since_s, open_episode.start_s)
        # Subtract half a microsecond: `start` is rounded to microseconds, and a client may pass it as `before`.
        before_s = before.timestamp() - 5e-7 if before else math.inf
        with _translate_history_errors():
            return [
                _describe_episode(name, episode, open_episode)
                for episode in history.database.list_episodes(history_key, since_s, before_s, limit)
            ]

    @router.get(
        "/{id}/still",
        name="still",
        response_class=Response,
        responses={
            **JPEG_RESPONSES,
            404: {"description": "No such camera or episode, or it has no still"},
            **UNREADABLE_RESPONSES,
        },
        openapi_extra=build_examples("-o glare.jpg HOST/v1/cameras/lobby/episodes/1/still"),
    )
    def get_still(name: str, episode_id: Annotated[int, Path(alias="id", ge=1, lt=2**63)]) -> Response:
        """A frame from about when the episode was strongest: the original, above the same frame cleaned."""
        with _translate_history_errors():
            jpeg = history.database.load_still(get_storage_key(name, get_camera_settings(service, name)), episode_id)
        if jpeg is None:
            raise HTTPException(404, "That episode has no still, or is no longer kept.")
        return Response(jpeg, media_type="image/jpeg")

    return router
