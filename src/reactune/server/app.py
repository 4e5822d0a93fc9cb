"""The HTTP application: its routes, its pages and the shape of its errors."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from reactune.core.errors import ReactuneError
from reactune.server import feedback
from reactune.server.guard import Refusal
from reactune.server.health import health
from reactune.server.metrics import Metrics
from reactune.server.recorder import Recorder
from reactune.server.students import Students

_STATIC = Path(__file__).parent / "ui" / "static"
_PAGES = {"": "index.html", "docs": "docs.html"} | {path.name: path.name for path in _STATIC.iterdir()}
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'",
    "x-content-type-options": "nosniff",
}
OPEN_PATHS = frozenset({"/health", "/openapi.json", *(f"/{name}" for name in _PAGES)})
"""Those that need no key."""
OTHER_PATHS = ("/metrics", *feedback.PATHS)


class Cause(BaseModel):
    message: str
    type: str
    code: str


class Failure(BaseModel):
    error: Cause


def build_app(routers: Sequence[APIRouter], students: Students, counts: Metrics, recorder: Recorder | None) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from another site.
    # Where an error is described, it adds no 422 of its own, which this server never sends.
    errors: Any = {"default": {"model": Failure, "description": "An error, in OpenAI's shape."}}
    app = FastAPI(title="reactune", version=version("reactune"), docs_url=None, redoc_url=None, responses=errors)
    for router in routers:
        app.include_router(router)
    for kind in (Refusal, RequestValidationError, HTTPException, ReactuneError, OSError):
        app.add_exception_handler(kind, _as_openai_error)

    @app.get("/health")
    async def state() -> dict[str, Any]:
        """The state of the student, and of the store of traffic. It needs no key.

        `changes` counts the steps that met another prompt or other tools than the student learnt, once there are any.
        """
        return health(students.health() | (recorder.health if recorder else {}))

    @app.get("/metrics", include_in_schema=False)
    async def metrics() -> Response:
        return Response(counts.text(await students.standings()), media_type=CONTENT_TYPE_LATEST)

    @app.post("/feedback", include_in_schema=False)
    @app.post("/v1/feedback")
    async def post_feedback(request: Request) -> Response:
        """Say how a conversation went: {"id": "the id of a response in it", "success": true}."""
        if not recorder:
            raise Refusal(
                400, "invalid_request", "Nothing is recorded in this mode. Serve with --mode shadow or cascade."
            )
        return await feedback.take_feedback(recorder.store, await request.body())

    @app.get("/", include_in_schema=False)
    @app.get("/{name}", include_in_schema=False)
    async def page(name: str = "") -> Response:
        if name not in _PAGES:
            raise HTTPException(404)
        return FileResponse(_STATIC / _PAGES[name], headers=_PAGE_HEADERS)

    return app


async def _as_openai_error(request: Request, error: Exception) -> Response:
    match error:
        case Refusal():
            return error.response()
        case RequestValidationError():
            problem = max(error.errors(), key=lambda one: len(one["loc"]))  # of a union, the branch that got furthest
            place = ".".join(map(str, problem["loc"][1:])) or "the body"
            return Refusal(400, "invalid_request", f"{place}: {problem['msg']}").response()
        case HTTPException():
            return Refusal(error.status_code, "invalid_request", error.detail).response()
    return Refusal(500, "server_error", str(error)).response()
