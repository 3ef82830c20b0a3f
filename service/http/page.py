"""Serves the web page and its files."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from ..server.replica import Replica

WEB = Path(__file__).parents[1] / "web"
POLICY = "default-src 'self'; img-src 'self' blob: data:; media-src 'self' blob:"
# Otherwise a browser keeps a script for days, and after an upgrade mixes old ones with new.
REVALIDATE = {"Cache-Control": "no-cache"}


async def page(replica: Replica, request: Request) -> Response:
    headers = REVALIDATE | {"Content-Security-Policy": POLICY}
    return FileResponse(WEB / "index.html", headers=headers)


class PageFiles(StaticFiles):
    def __init__(self) -> None:
        super().__init__(directory=WEB, follow_symlink=True)

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(REVALIDATE)
        return response
