"""The grading web app. No response reveals which model produced which result."""

import logging
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from fastapi import BackgroundTasks, FastAPI, HTTPException, Query, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field, StringConstraints

from undome.errors import UndomeError
from undome.web.app import STATIC_DIRECTORY
from undome.web.auth import AuthMiddleware
from undome_models.evaluation.grades import Answer, Grade, Grades, normalise_rater_name
from undome_models.evaluation.study import DistinctResult, RenderedImage, Study

log = logging.getLogger(__name__)

PAGES_DIRECTORY = Path(__file__).with_name("pages")
STALE_PAGE_MESSAGE = (
    "The pictures or the models have changed since this page was loaded, so nothing was saved. Reload the page."
)

RaterName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]


class BlindAnswer(BaseModel):
    """An answer as the page sees it: keyed by result token instead of model name."""

    grades: dict[str, Grade]
    best: set[str] = Field(min_length=1)


class Task(BaseModel):
    study: str  # a token that identifies the images, the models and the grades file
    rater: str
    done: int
    total: int
    position: int  # `total` once all are graded
    picture: str | None = None
    problem: str | None = None
    results: list[str] = []
    models: int  # exceeds `len(results)` if some results are identical
    saved: BlindAnswer | None = None


class Submission(BlindAnswer):
    study: str
    rater: RaterName
    picture: str
    replaces: BlindAnswer | None  # the saved answer when the page loaded the task, to detect concurrent edits


class GradingSession:
    def __init__(self, study: Study, grades: Grades, grades_path: Path) -> None:
        self._study = study
        self._grades = grades
        self._grades_path = grades_path
        self._study_token = grades.derive_token(study.image_keys, sorted(study.models.values()))
        self._save_lock = threading.Lock()

    def get_image_order(self, rater: str) -> list[str]:
        """Returns image keys with the graded ones first, so that the Previous button steps back through them."""
        image_keys = set(self._study.image_keys)
        rater_answers = self._grades.answers.get(rater, {})
        graded_keys = [key for key in rater_answers if key in image_keys]
        return graded_keys + self._grades.shuffle_items(image_keys - rater_answers.keys(), rater)

    def render_image(self, image_key: str) -> RenderedImage:
        if image_key not in self._study.image_keys:
            raise HTTPException(404, f"There is no image with the key {image_key!r}.")
        try:
            return self._study.render_image(image_key)
        except (UndomeError, OSError) as error:
            log.warning("%s", error)  # not sent to the page, since it may name a model's directory
            raise HTTPException(409, "This picture cannot be shown. The terminal of `undome grade` says why.") from None

    def get_distinct_results(self, rater: str, image_key: str) -> dict[str, DistinctResult]:
        """Returns the distinct results by token, in the order for `rater`."""
        results = self.render_image(image_key).results
        return dict(
            sorted((self._grades.derive_token(rater, image_key, digest), results[digest]) for digest in results)
        )

    def _get_saved_answer(self, rater: str, image_key: str) -> BlindAnswer | None:
        if (answer := self._grades.answers.get(rater, {}).get(image_key)) is None:
            return None
        results = self.get_distinct_results(rater, image_key)
        grades = {token: answer.grades[distinct_result.models[0]] for token, distinct_result in results.items()}
        return BlindAnswer(
            grades=grades, best={token for token in results if {*results[token].models} & {*answer.best}}
        )

    def get_task(self, rater_name: str, position: int | None) -> Task:
        order = self.get_image_order(rater := normalise_rater_name(rater_name))
        done = len(self._grades.answers.get(rater, {}).keys() & order)
        position = min(done if position is None else position, len(order))
        model_count = len(self._study.models)
        position = done if position == len(order) else position
        display_name = self._grades.raters.get(rater, rater_name)
        task = Task(
            study=self._study_token,
            rater=display_name,
            done=done,
            total=len(order),
            position=position,
            models=model_count,
        )
        if position < len(order):
            task.picture = image_key = order[position]
            try:
                task.results = list(self.get_distinct_results(rater, image_key))
                task.saved = self._get_saved_answer(rater, image_key)
            except HTTPException as error:
                task.problem = error.detail
        return task

    def save_answer(self, submission: Submission) -> None:
        rater = normalise_rater_name(submission.rater)
        grades = self._grades
        if submission.study != self._study_token:
            raise HTTPException(409, STALE_PAGE_MESSAGE)
        results = self.get_distinct_results(rater, submission.picture)
        if submission.grades.keys() != results.keys():
            raise HTTPException(409, STALE_PAGE_MESSAGE)
        if not submission.best <= results.keys():
            raise HTTPException(
                422, f"best is {sorted(submission.best)}, and must be among the results {list(results)}."
            )
        answer = Answer(
            grades={model: grade for token, grade in submission.grades.items() for model in results[token].models},
            best=sorted(model for token in submission.best for model in results[token].models),
        )
        with self._save_lock:
            rater_answers = grades.answers.get(rater, {})
            if (
                self._get_saved_answer(rater, submission.picture) != submission.replaces
                and rater_answers.get(submission.picture) != answer
            ):
                raise HTTPException(
                    409,
                    "Someone has just graded this picture under the same name, on another page, so nothing was saved. "
                    "If that was not you, change your name. Otherwise reload the page.",
                )
            updated_grades = grades.model_copy()
            updated_grades.answers = grades.answers | {rater: rater_answers | {submission.picture: answer}}
            updated_grades.raters = grades.raters | {rater: grades.raters.get(rater, submission.rater)}
            try:
                updated_grades.save(self._grades_path)
            except OSError as error:
                raise HTTPException(
                    507, f"Nothing was saved ({error.strerror}). Fix the cause, and save again."
                ) from None
            grades.answers = updated_grades.answers
            grades.raters = updated_grades.raters


def create_app(study: Study, grades: Grades, grades_path: Path) -> FastAPI:
    app = FastAPI(openapi_url=None)
    session = GradingSession(study, grades, grades_path)
    app.add_middleware(AuthMiddleware, credentials=None)
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
    app.mount("/pages", StaticFiles(directory=PAGES_DIRECTORY))

    def prerender_image(rater: str, position: int) -> None:
        with suppress(HTTPException, IndexError):
            session.render_image(session.get_image_order(normalise_rater_name(rater))[position])

    @app.get("/")
    def get_page() -> FileResponse:
        return FileResponse(PAGES_DIRECTORY / "grade.html")

    @app.get("/task")
    def get_task(
        rater: Annotated[RaterName, Query()],
        background_tasks: BackgroundTasks,
        position: Annotated[int | None, Query(ge=0)] = None,
    ) -> Task:
        task = session.get_task(rater, position)
        background_tasks.add_task(prerender_image, rater, task.position + 1)
        return task

    @app.get("/picture")
    def get_image(rater: Annotated[RaterName, Query()], picture: str, result: str | None = None) -> Response:
        """Serves the input image, or the result whose token is `result`."""
        if result is None:
            return Response(session.render_image(picture).input, media_type="image/png")
        if (distinct_result := session.get_distinct_results(normalise_rater_name(rater), picture).get(result)) is None:
            raise HTTPException(409, STALE_PAGE_MESSAGE)
        return Response(distinct_result.png, media_type="image/png")

    @app.post("/answer", status_code=204)
    def post_answer(submission: Submission) -> None:
        session.save_answer(submission)

    return app
