"""The HTTP application: its routes, its pages and the shape of its errors."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from starlette.exceptions import HTTPException

from reactune.config.schema import Config
from reactune.core.errors import ReactuneError
from reactune.rollout.arms import Live
from reactune.stages.serve.chat_routes import chat_routes
from reactune.stages.serve.guard import Refusal
from reactune.stages.serve.memory import Memory
from reactune.stages.serve.page_routes import Side, page_routes
from reactune.store.folder import RunFolder

_STATIC = Path(__file__).parent / "static"
_PAGES = {"": "index.html", "docs": "docs.html"} | {path.name: path.name for path in _STATIC.iterdir()}
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'",
    "x-content-type-options": "nosniff",
}


def build_app(
    live: Live, memory: Memory, open_side: Callable[[Side], Awaitable[Live]], config: Config, folder: RunFolder
) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from another site.
    app = FastAPI(title="reactune", version=version("reactune"), docs_url=None, redoc_url=None)
    app.include_router(chat_routes(live, memory, config))
    app.include_router(page_routes(open_side, live.arm.agent.env, folder))
    for kind in (Refusal, RequestValidationError, HTTPException, ReactuneError, OSError):
        app.add_exception_handler(kind, _as_openai_error)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the student is loaded. It needs no key."""
        return {"status": "ok"}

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
