"""Visdom's HTTP protocol. The official client has no read timeout and returns errors as text."""

import copy
import hashlib
import json
import os
import re
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests

from ..._support.messages import describe
from ..._support.process import load

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_MAX_ENVIRONMENT_BYTES = 200


class BadAnswer(OSError):
    """The server answered one request with an error. Others may still work."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Speaks to one environment of one server. It connects when it is first asked for something."""

    def __init__(
        self,
        host: Any,
        port: Any,
        base_url: Any,
        environment: Any,
        login: Any,
        timeout: Any,
        certificate: Any,
    ) -> None:
        self._scheme, self._host, self._port, self._base = _address(host, port, base_url)
        self.url = f"{self._scheme}://{self._host}:{self._port}{self._base}"
        self._environment = _check_environment(environment)
        if (login[0] is None) != (login[1] is None):
            raise ValueError("visdom: give both username and password, or neither.")
        self._login = None if login[0] is None else (str(login[0]), str(login[1]))
        self._timeout = _positive(timeout, float, "timeout", "a positive number of seconds")
        self.certificate = None if certificate is None else _certificate_path(certificate)
        self._start_session()

    def _start_session(self) -> None:
        self._session, self.connected = requests.Session(), False
        # A cluster's http_proxy can't reach this machine's own ports.
        self._session.trust_env = self._host.strip("[]") not in _LOOPBACK

    def connect(self) -> None:
        """Log in if need be, and create the environment."""
        route = f"/env/{quote(self._environment, safe='')}"
        try:
            self.post(route)
        except BadAnswer as refusal:
            if refusal.status not in (400, 401):
                raise
            self._log_in()
            self.post(route)
        self.connected = True

    def _log_in(self) -> None:
        if self._login is None:
            raise PermissionError(f"Visdom at {self.url} needs a username and a password.")
        username, password = self._login
        digest = hashlib.sha256(password.encode()).hexdigest()
        try:
            self.post("", username=username, password=digest)
        except BadAnswer as refusal:
            if refusal.status not in (400, 401):
                raise
            raise PermissionError(f"Visdom at {self.url}: wrong username or password.") from None

    def post(self, route: str, **fields: Any) -> str:
        body = json.dumps({"eid": self._environment, **fields}, separators=(",", ":")).encode()
        was_connected, self.connected = self.connected, False
        try:
            response = self._session.post(
                self.url + route,
                body,
                timeout=self._timeout,
                allow_redirects=False,
                verify=self.certificate or True,
            )
        except requests.Timeout:
            raise self._unreachable(f"no answer within {self._timeout:g} s") from None
        except requests.exceptions.SSLError as error:
            raise ConnectionError(self._tls_problem(error)) from None
        except requests.RequestException as error:
            raise self._unreachable(type(error).__name__) from None
        if response.status_code == 403 and b"readonly" in response.content.lower():
            raise PermissionError(f"Visdom at {self.url} is read-only. Start it without -readonly.")
        if response.status_code != 200:
            hint = " Check host, port and base_url." if response.status_code in (404, 405) else ""
            message = f"Visdom at {self.url} answered {route or '/'} with {response.status_code}."
            raise BadAnswer(message + hint, response.status_code)
        self.connected = was_connected
        return response.content.decode(errors="replace")

    def change(self, route: str, win: str, **fields: Any) -> bool:
        """Create or update a window. False if it had to exist and does not."""
        answer = self.post(route, win=win, **fields)
        if answer not in (win, "win does not exist"):
            raise BadAnswer(f"Visdom at {self.url} answered {route} with {answer[:80]!r}.", 200)
        return answer == win

    def has_window(self, win: str) -> bool:
        return self.post("/win_exists", win=win) == "true"

    def traces(self, win: str) -> list[dict[str, Any]]:
        if not self.has_window(win):
            return []
        return list(self._read(win)["content"]["data"])

    def windows(self) -> dict[str, Any]:
        return self._read(None)

    def _read(self, win: str | None) -> dict[str, Any]:
        try:
            return dict(json.loads(self.post("/win_data", win=win)))
        except (TypeError, ValueError):
            raise BadAnswer(f"What answers at {self.url} is not a Visdom server.", 200) from None

    def save(self) -> None:
        """Server 0.2.4 forgets on a restart whatever was not saved."""
        self.post("/save", data=[self._environment])

    def close(self) -> None:
        self._session.close()

    def official_client(self) -> Any:
        try:
            visdom = load("visdom")
        except ImportError:
            raise ImportError(
                "The experiment of a VisdomLogger needs the visdom package. On Python 3.12 or "
                'newer, install it with: pip install "rllog[visdom]". Logging works without it.'
            ) from None
        # Its constructor would wait for a mute server for ever. Another thread uses our session.
        probe = copy.copy(self)
        probe._start_session()
        with closing(probe):
            probe.connect()
        username, password = self._login or (None, None)
        return visdom.Visdom(
            server=f"{self._scheme}://{self._host}",
            port=self._port,
            base_url=self._base or "/",
            env=self._environment,
            username=username,
            password=password,
            **({"ssl_verify": self.certificate} if self.certificate else {}),
        )

    def _tls_problem(self, error: Exception) -> str:
        if reason := re.search(r"certificate verify failed: ([^(]+)", str(error)):
            return (
                f"The certificate of Visdom at {self.url} is not trusted ({reason[1].strip()}). "
                f"If the server has one of its own, pass that file as the option certificate."
            )
        return (
            f"Visdom at {self.url} does not speak TLS as expected. Should host start with http://?"
        )

    def _unreachable(self, why: str) -> ConnectionError:
        return ConnectionError(
            f"Can't reach Visdom at {self.url} ({why}). Start a server there with: "
            f"python -m visdom.server -port {self._port}"
        )


def _address(host: Any, port: Any, base_url: Any) -> tuple[str, str, int, str]:
    text = str(host).strip()
    if "@" in text:
        raise ValueError("visdom: host holds a login. Pass username and password as options.")
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        name, port = parts.hostname, parts.port or port
    except ValueError:
        name = None
    if not (isinstance(host, str) and name and parts.scheme in ("http", "https")):
        raise ValueError(f"visdom: host is {describe(host)}. Pass a name or an http(s) address.")
    number = _positive(port, int, "port", "a number from 1 to 65535", below=65536)
    path = (str(base_url or "").strip("/") or parts.path.strip("/")).strip()
    return parts.scheme, f"[{name}]" if ":" in name else name, number, path and f"/{path}"


def _certificate_path(certificate: Any) -> str:
    if not (
        isinstance(certificate, str | os.PathLike) and Path(certificate).expanduser().is_file()
    ):
        raise ValueError(f"visdom: certificate is {describe(certificate)}. Pass a PEM file's path.")
    return str(Path(certificate).expanduser().absolute())


def _positive(value: Any, kind: type, option: str, accepted: str, below: float = 1e9) -> Any:
    try:
        if 0 < (number := float(value)) < below and kind(number) == number and value is not True:
            return kind(number)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"visdom: {option} is {describe(value)}. Pass {accepted}.")


def check_max_points(value: Any) -> int:
    number: int = _positive(value, int, "max_points", "a whole number, 16 or more")
    if number < 16:
        raise ValueError(f"visdom: max_points is {number}. Pass a whole number, 16 or more.")
    return number


def _check_environment(environment: Any) -> str:
    name = str(environment)
    usable = name == name.strip() and name.isprintable() and not set(name) & set("+/\\")
    if environment is None or not (usable and 0 < len(name.encode()) <= _MAX_ENVIRONMENT_BYTES):
        raise ValueError(
            f"visdom: environment is {describe(environment)}. Pass a name of 1 to "
            f"{_MAX_ENVIRONMENT_BYTES} bytes. Visdom can't show one with + / \\ or outer spaces."
        )
    return name
