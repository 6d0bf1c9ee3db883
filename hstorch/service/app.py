"""The routes. A request carries its photo, and never names a file."""

import asyncio
import json
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException as Refused
from starlette.requests import ClientDisconnect

import hstorch
from hstorch.errors import ImageError
from hstorch.images.files import header_of, read_file
from hstorch.service.record import Arrival, Record, digest
from hstorch.service.station import Station, logger
from hstorch.service.watcher import Watcher
from hstorch.settings.service import ServiceSettings, is_loopback

UPLOAD_SECONDS = 30
BODY = {"requestBody": {"required": True, "content": {"image/*": {"schema": {"type": "string", "format": "binary"}}}}}


def make_app(
    stations: Mapping[str, Station], watchers: Sequence[Watcher], record: Record, settings: ServiceSettings
) -> FastAPI:
    app, under_way = FastAPI(title="hstorch", version=hstorch.__version__, redoc_url=None), set[Request]()

    async def admitted(
        request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
    ) -> None:
        if settings.token is not None:
            if not (given and secrets.compare_digest(given.credentials.encode(), settings.token.encode())):
                raise HTTPException(401, "send the header Authorization: Bearer TOKEN", {"WWW-Authenticate": "Bearer"})
        # Any page in a browser on this machine can reach the loopback, by its own name too.
        elif not all(
            map(_is_local, (f"//{request.headers.get('host')}", request.headers.get("origin", "//localhost")))
        ):
            raise HTTPException(403, "without a token, only requests to and from localhost are answered")

    guarded = APIRouter(dependencies=[Depends(admitted)])

    @app.exception_handler(Refused)
    async def refuse(_: Request, refusal: Refused) -> Response:
        record.metrics.refused.labels(refusal.status_code).inc()
        return _json({"status": "error", "error": refusal.detail}, refusal.status_code, refusal.headers)

    @app.get("/health")
    async def health() -> Response:
        """503 while verdicts can't be logged, or a watched folder is not being judged."""
        stuck = record.failing or any(watcher.problem for watcher in watchers)
        return _json({"status": "stuck" if stuck else "ok"}, 503 if stuck else 200)

    @guarded.get("/models")
    async def models() -> Response:
        """The models by name."""
        watching = {watcher.name: watcher.problem for watcher in watchers}
        return _json(
            {
                name: {"kind": station.served.model.kind, "model_id": station.served.model_id}
                | {"threshold": station.served.threshold, "problem": station.problem or watching.get(name)}
                for name, station in stations.items()
            }
        )

    @guarded.get("/metrics")
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(record.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @guarded.post("/models/{model}", openapi_extra=BODY)
    async def judge(
        model: str, request: Request, name: Annotated[str | None, Query(description="the row's path")] = None
    ) -> Response:
        """The row of the photo that is the request's body."""
        if (station := stations.get(model)) is None:
            raise HTTPException(404, f"there is no such model; there are {', '.join(stations)}")
        if len(under_way) >= settings.queue:
            raise HTTPException(503, "too many photos are waiting; try again", {"Retry-After": "1"})
        under_way.add(request)
        try:
            content = await _body(request, settings.max_bytes)
            arrival = Arrival(model, name or "photo", digest(content), content)
            code, outcome = await run_in_threadpool(_screened, content, settings.max_pixels, station.busy)
            served = station.served
            if outcome is None:
                served, outcome = await asyncio.wrap_future(station.submit(content))
            row = await run_in_threadpool(record.add, arrival, served, outcome)
        except Refused:
            raise
        except Exception as error:
            logger.error("no verdict from %s: %r", model, error)
            if isinstance(error, OSError):
                record.failed = time.monotonic()
                raise HTTPException(503, "the verdict could not be logged, so it is withheld") from error
            raise HTTPException(500, "the photo could not be judged; the service's output has the cause") from error
        finally:
            under_way.remove(request)
        return _json(row, code if row["status"] == "error" else 200, {"X-Model-Id": served.model_id})

    app.include_router(guarded)
    return app


async def _body(request: Request, most: int) -> bytes:
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "send the file itself as the body, as curl --data-binary @FILE does, and not a form")
    content, too_large = bytearray(), HTTPException(413, f"the file has more than {most:,} bytes")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for chunk in request.stream():
                content += chunk
                if len(content) > most:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"the whole file did not arrive within {UPLOAD_SECONDS} s") from None
    return bytes(content)


def _screened(content: bytes, most_pixels: int, busy: bool) -> tuple[int, ImageError | None]:
    """The status for an error, and one that shows already. A cut file must not wait its turn at a `busy` model."""
    try:
        if header_of(content)[1] > most_pixels:
            return 413, ImageError(f"the image has more than {most_pixels:,} pixels; scale it down")
        if busy:
            read_file(content, lambda *_: (1, 1))
    except ImageError as error:
        return 422, error
    return 422, None


def _is_local(address: str) -> bool:
    try:
        return is_loopback(urlsplit(address).hostname or "")
    except ValueError:
        return False


def _json(content: Any, code: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(content, allow_nan=False) + "\n", code, headers, "application/json")
