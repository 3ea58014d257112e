"""Serving the page, its questions and the runs' media, to whoever has the token."""

import hmac
import ipaddress
import json
import os
import re
import socket
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from werkzeug.exceptions import Forbidden, HTTPException, MethodNotAllowed, NotFound
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server
from werkzeug.utils import send_file
from werkzeug.wrappers import Request, Response
from werkzeug.wsgi import wrap_file

from .._support.messages import message_of
from .page import POLICY, page_files
from .question import Question
from .viewer import USERS_ERRORS, Viewer, as_json

HOSTS_VARIABLE = "RLLOG_VIEW_HOSTS"
_TOKEN_HEADER = "X-Rllog-Token"
"""No cookie: a browser would send that to every port of the host, and so to other users too."""
_USUAL_PORTS = range(7007, 7107)
_LONGEST_QUESTION = 4 * 1024**2
_WORTH_COMPRESSING = 4096
# A proxy may pass its own path on, so only the end of a path counts.
_ROUTE = re.compile(r"/(?:(api|static|media)/([\w.-]+))?$")
_HEADERS = {
    "Content-Security-Policy": (
        f"{POLICY}; script-src 'self'; connect-src 'self'; frame-ancestors 'self'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
# The system's own table is not to be trusted: on Windows it may call a script plain text.
_CONTENT_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


class Application:
    """The WSGI application. Without the token it gives only the page's own files."""

    def __init__(self, viewer: Viewer, token: str, hosts: Collection[str]) -> None:
        """`hosts` are the names that it may be reached under, besides localhost and addresses."""
        self._viewer, self._token = viewer, token.encode()
        self._hosts = {"localhost", *map(str.lower, hosts)}
        self._files = page_files()

    def __call__(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        request.max_content_length = _LONGEST_QUESTION
        try:
            response = self._respond(request)
        except HTTPException as refusal:
            response = Response(f"{refusal.description}\n", refusal.code, mimetype="text/plain")
        response.headers.update(_HEADERS)
        return response(environ, start_response)

    def _respond(self, request: Request) -> Response:
        self._check_host(request.headers.get("Host", ""))
        if not (route := _ROUTE.search(request.path)):
            raise NotFound("There is no such page. The viewer's address ends in a slash.")
        section, name = route.groups()
        if section == "api":
            return self._answer(request, name)
        if request.method not in ("GET", "HEAD"):
            raise MethodNotAllowed
        if section == "media":
            return self._media(request, name)
        if not (path := self._files.get(name or "index.html")):
            raise NotFound
        return send_file(path, request.environ, _CONTENT_TYPES[path.suffix])

    def _check_host(self, header: str) -> None:
        """Refuse a name that another site could have pointed at this machine. Any port will do."""
        with suppress(ValueError):
            name = urlsplit(f"//{header}").hostname or ""
            if name in self._hosts or ipaddress.ip_address(name):
                return
        raise Forbidden(
            f"rllog view does not answer to the host {header!r}. If that is a proxy of yours, "
            f"start the viewer with its name in {HOSTS_VARIABLE}."
        )

    def _answer(self, request: Request, topic: str) -> Response:
        if not hmac.compare_digest(request.headers.get(_TOKEN_HEADER, "").encode(), self._token):
            raise Forbidden("This needs the token in the URL that rllog view printed.")
        if request.method != "POST":
            raise MethodNotAllowed
        try:
            body = as_json(self._viewer.answer(topic, Question(json.loads(request.get_data()))))
        except USERS_ERRORS as error:
            message = message_of(error).encode(errors="backslashreplace")
            return Response(message, 400, mimetype="text/plain")
        response = Response(
            body, headers={"Cache-Control": "no-store"}, mimetype="application/json"
        )
        if len(body) > _WORTH_COMPRESSING and request.accept_encodings["deflate"]:
            response.data, response.content_encoding = zlib.compress(body, 1), "deflate"
        return response

    def _media(self, request: Request, key: str) -> Response:
        try:
            file, known = self._viewer.shelf.open_picture(key)
        except OSError:
            raise NotFound("There is no such video or image.") from None
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        response = Response(
            wrap_file(request.environ, file), mimetype=known.content_type, direct_passthrough=True
        )
        response.content_length = size
        response.headers["Cache-Control"] = "private, max-age=3600"
        try:
            return response.make_conditional(request, accept_ranges=True, complete_length=size)
        except HTTPException:
            file.close()
            raise


class _QuietHandler(WSGIRequestHandler):
    """Prints no line for each request."""

    def log_request(self, *_: Any) -> None:
        pass


def listen(application: Application, host: str, port: int | None) -> BaseWSGIServer:
    """A server that is bound, and yet to be run. Without a port, it takes the first free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in _USUAL_PORTS if port is None else [port]:
        try:  # Werkzeug would end the process if the port is taken.
            listener = socket.create_server((host, candidate), family=family)
        except OSError as error:
            failure = error
            continue
        with listener:
            return make_server(
                host,
                listener.getsockname()[1],
                application,
                threaded=True,
                request_handler=_QuietHandler,
                fd=listener.fileno(),
            )
    raise OSError(
        f"The viewer can't listen on {host}, port {candidate}. Choose another --port or --host. "
        f"{failure}"
    )
