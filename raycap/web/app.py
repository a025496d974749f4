"""The explorer's FastAPI application."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import jinja2
from fastapi import APIRouter, Body, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

import raycap
from raycap.ablation.canvas import Skipped
from raycap.datasets.images import BadImage
from raycap.errors import InputError, RaycapError
from raycap.report.pictures import SIDE, jpeg
from raycap.report.wording import short_names
from raycap.web.browsing import BrowsedRun, Selection
from raycap.web.guard import SIGNED_IN, Guard, pass_for, same
from raycap.web.history import History
from raycap.web.options import ServeSpec
from raycap.web.photos import BROWSER, SHOWN_SIDE, Browser, ModelQueue, photo_routes

ASSETS = Path(__file__).with_name("assets")
COOKIE: dict[str, Any] = {"max_age": 400 * 24 * 3600, "httponly": True, "samesite": "lax"}


def create_app(spec: ServeSpec, token: str | None, models: Any) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from another host.
    app = FastAPI(title="raycap", version=raycap.__version__, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, token=token, hosts=[spec.host, *spec.allow_host])
    app.include_router(photo_routes(ModelQueue(models, spec.queue), History(spec.history)))
    runs = [BrowsedRun(location, name) for name, location in short_names(spec.runs).items()]
    app.include_router(_run_routes(runs))
    app.mount("/assets", StaticFiles(directory=ASSETS))

    @app.exception_handler(RaycapError)
    def refuse(_: Request, error: RaycapError) -> Response:
        return JSONResponse({"detail": str(error)}, 400 if isinstance(error, InputError) else 502)

    @app.get("/", include_in_schema=False)
    async def page(browser: Browser = "") -> Response:
        response = FileResponse(ASSETS / "index.html")
        response.set_cookie(BROWSER, browser or secrets.token_urlsafe(24), **COOKIE)
        return response

    @app.get("/docs", include_in_schema=False)
    def documentation() -> Response:
        template = jinja2.Template((ASSETS / "api.html").read_text(), autoescape=True)
        return HTMLResponse(template.render(api=app.openapi()))

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        """Answers whenever the server is up."""
        return {"status": "ok"}

    @app.post("/api/sign-in")
    async def sign_in(
        given: Annotated[str, Body(embed=True, alias="token")], response: Response
    ) -> None:
        """For a browser. A program sends `Authorization: Bearer TOKEN` with each request."""
        if not (token and same(given, token)):
            raise HTTPException(403, "That is not this server's token.")
        response.set_cookie(SIGNED_IN, pass_for(token), **COOKIE)

    return app


def _run_routes(runs: Sequence[BrowsedRun]) -> APIRouter:
    api = APIRouter(prefix="/api/runs")

    def numbered(run: int) -> BrowsedRun:
        if not 0 <= run < len(runs):
            raise HTTPException(404, "There is no such run.")
        return runs[run]

    @api.get("")
    def listed() -> list[dict[str, Any]]:
        """The runs that the server was given. Each is asked for by its place in this list."""
        return [run.facts for run in runs]

    @api.get("/{run}/rows")
    def rows(run: int, asked: Annotated[Selection, Query()]) -> dict[str, Any]:
        """A page of a run's rows."""
        return numbered(run).page(asked)

    @api.get("/{run}/rows/{number}/{side}", response_class=Response)
    def picture(
        run: int, number: int, side: Literal["original", "ablated"], large: bool = False
    ) -> Response:
        """One of a row's two pictures."""
        try:
            pixels = numbered(run).pictures(number, SHOWN_SIDE if large else SIDE)[
                side == "ablated"
            ]
        except (RaycapError, BadImage, Skipped):  # its text would show the server's paths
            raise HTTPException(404, "This row's image is not at hand.") from None
        return Response(jpeg(pixels), media_type="image/jpeg")

    return api
