"""Serves the site to this machine only, and makes open pages reload after each new build."""

import mimetypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from dashboards.folder import site_names
from dashboards.site import FRONT_PAGE
from farm.model.errors import UserError

__all__ = ["serving"]

_LOOPBACK = "127.0.0.1"
# Requests for any other host name are refused, because a remote site can point its own name at the
# loopback address (DNS rebinding).
_ALLOWED_HOSTS = (_LOOPBACK, "localhost")

# live.js polls this path, and reloads its page when the answer changes.
_BUILD_PATH = "build"
_RELOAD_SCRIPT = '<script src="live.js" data-build="{}"></script></body>'


@contextmanager
def serving(folder: Path, port: int) -> Iterator[str]:
    """Serve the folder from a thread, and yield the front page's URL. Port 0 picks a free port."""

    def build_id() -> str:
        return str((folder / FRONT_PAGE).stat().st_mtime_ns)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            name = self.path.partition("?")[0].removeprefix("/") or FRONT_PAGE
            if self.headers.get("Host", "").partition(":")[0] not in _ALLOWED_HOSTS:
                self.send_error(HTTPStatus.FORBIDDEN, "Open the dashboard as localhost")
            elif name == _BUILD_PATH:
                self._send(name, build_id().encode())
            elif name in site_names(folder):
                body = (folder / name).read_bytes()
                if name.endswith(".html"):
                    body = body.replace(b"</body>", _RELOAD_SCRIPT.format(build_id()).encode())
                self._send(name, body)
            elif name.endswith(".html") and name != FRONT_PAGE:
                # This is probably the page of a run that is no longer recent.
                self.send_response(HTTPStatus.SEE_OTHER)
                self.send_header("Location", "/")
                self.end_headers()
            else:
                self.send_error(HTTPStatus.NOT_FOUND)

        def _send(self, name: str, body: bytes) -> None:
            self.send_response(HTTPStatus.OK)
            content_type = mimetypes.guess_type(name)[0] or "text/plain"
            self.send_header("Content-Type", f"{content_type}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            with suppress(ConnectionError):
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    try:
        server = ThreadingHTTPServer((_LOOPBACK, port), Handler)
    except OSError as error:
        raise UserError(f"cannot serve on port {port}: {error.strerror}; try --port 0") from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{_LOOPBACK}:{server.server_port}/"
        finally:
            server.shutdown()
