"""The routes."""

from functools import partial
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Query, Response
from fastapi import Request as HttpRequest
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from kcvqg import QuestionGenerator, Request
from kcvqg.errors import first_problem
from kcvqg.records import json_fields
from kcvqg.server import schemas
from kcvqg.server.access import Access
from kcvqg.server.admission import Admission
from kcvqg.server.gate import Gate
from kcvqg.server.metrics import Metrics
from kcvqg.server.worker import Worker

PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def make_app(generator: QuestionGenerator, access: Access, queue: int, max_mib: int) -> Gate:
    worker = Worker(generator)
    admission = Admission(worker, queue, max_mib)
    metrics = Metrics(lambda: admission.held)
    app = FastAPI(
        title="kcvqg",
        version=version("kcvqg"),
        docs_url=None,  # both documentation pages load their scripts from other sites
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={RequestValidationError: _bad_parameter},
    )

    async def authorize(bearer: Bearer) -> None:
        if not access.accepts(bearer.credentials if bearer else ""):
            cause = "the token is missing or wrong: send it as `Authorization: Bearer TOKEN`"
            raise HTTPException(401, cause, {"WWW-Authenticate": "Bearer"})

    token = [Depends(authorize)]
    post_photo = partial(
        app.post, dependencies=token, responses=schemas.PROBLEMS, openapi_extra=schemas.PHOTO
    )

    @post_photo("/ask", response_model=schemas.QuestionBody)
    async def ask(http: HttpRequest, query: Annotated[schemas.AskQuery, Query()]) -> Any:
        """One question about the photo."""
        return json_fields(await admission.answer(http, partial(Request, **dict(query))))

    @post_photo("/suggest", response_model=list[schemas.QuestionBody])
    async def suggest(http: HttpRequest, query: Annotated[schemas.SuggestQuery, Query()]) -> Any:
        """Different questions about the photo, best first."""
        found = await admission.answer(http, lambda photo: partial(generator.suggest, photo, **dict(query)))
        return list(map(json_fields, found))

    @post_photo("/parse", response_model=schemas.TripletBody)
    async def parse(http: HttpRequest, query: Annotated[schemas.ParseQuery, Query()]) -> Any:
        """The knowledge that a question about the photo asks for."""
        triplet = await admission.answer(http, lambda photo: partial(generator.parse, photo, query.question))
        return triplet._asdict()

    @app.get("/health", responses={503: {"model": schemas.Problem, "description": "The device has failed"}})
    async def health() -> schemas.Health:
        """Whether the server can work. It does not wait in the queue."""
        if worker.broken:
            raise HTTPException(503, "the device has failed: see the log, and restart the server")
        return schemas.Health(status="ok", device=generator.device)

    @app.get("/metrics", name="metrics", dependencies=token, response_class=PlainTextResponse)
    async def report() -> Response:
        """Metrics in Prometheus' text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    for path, (name, kind) in PAGE.items():
        app.add_route(path, partial(_file, (files(__package__) / "page" / name).read_bytes(), kind))
    app.add_middleware(
        CORSMiddleware,
        allow_origins=access.origins,
        allow_methods=("GET", "POST"),
        allow_headers=("Authorization",),
        expose_headers=("Retry-After",),
    )
    return Gate(app, access, metrics)


async def _file(content: bytes, kind: str, _: HttpRequest) -> Response:
    return Response(content, media_type=kind)


async def _bad_parameter(_: HttpRequest, error: Any) -> Response:
    return JSONResponse({"detail": first_problem(error)}, 422)
