"""A bucket's objects, through obstore. Its errors become built-in ones that hold no credential."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple

import obstore
from obstore import exceptions

from .._bucket.helper import Conflict
from .._support.process import require

transfers = ThreadPoolExecutor(16)
"""For single requests. What runs on it must not wait for anything else that does."""
_SMALL_BYTES, _SMALL_SECONDS, _LARGE_SECONDS = 256 * 1024, 30, 300
# Whoever uploads tries again later anyway, and a user who waits should soon hear of an outage.
_RETRIES: Any = {
    "max_retries": 3,
    "retry_timeout": timedelta(seconds=10),
    "backoff": {
        "init_backoff": timedelta(seconds=0.1),
        "max_backoff": timedelta(seconds=1),
        "base": 2,
    },
}
_SECRET_SETTING = re.compile(r"(AWS|GOOGLE|AZURE)_.*(KEY|TOKEN|SECRET|SAS).*")
_REFUSED = re.compile(r"\b40[13] (Unauthorized|Forbidden)")
_NO_BUCKET = re.compile(r"NoSuchBucket|ContainerNotFound|bucket does not exist")
_NO_TOKEN = "Error performing token request"
_CREDENTIALS = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS to the path of a key file",
    "az": "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
}
_CAUSE = re.compile(r"<Code>(\w+)</Code>|message: \"([^\"]+)\"|(TimedOut)")

Version = dict[str, Any]
"""What a conditional write needs to know of the object that it is to replace."""


class Stamp(NamedTuple):
    """What the bucket says of one object."""

    size: int
    time: float
    """When it was written, by the bucket's clock."""
    version: Version


class Prefix:
    """The objects below one key of a bucket, by their names from there."""

    def __init__(self, scheme: str, bucket: str, key: str) -> None:
        self.key, self._start = key, f"{key}/" if key else ""
        self._bucket = f"{scheme}://{bucket}"
        self.url = f"{self._bucket}/{key}".rstrip("/")

    def get(self, name: str, size: int = 0, start: int = 0) -> tuple[bytes, Stamp]:
        """`size` is about how large it is, for the time that it may take."""
        options: Any = {"range": {"offset": start}} if start else None
        with self._client(size) as client:
            result = obstore.get(client, self._start + name, options=options)
            stamp = _stamp(result.meta)
            return bytes(result.bytes()), stamp

    def stream(self, name: str) -> Iterator[bytes]:
        """An object of any size, in parts. One that is replaced meanwhile is not found."""
        with self._client(2 * _SMALL_BYTES) as client:
            meta = obstore.head(client, self._start + name)
            for start in range(0, meta["size"], step := 16 * 1024**2):
                span = start, min(start + step, meta["size"])
                options: Any = {"range": span, "if_match": meta["e_tag"]}
                try:
                    yield bytes(obstore.get(client, self._start + name, options=options).bytes())
                except exceptions.PreconditionError:
                    raise FileNotFoundError from None

    def put(self, name: str, data: bytes) -> None:
        with self._client(len(data)) as client:
            obstore.put(client, self._start + name, data, use_multipart=False)

    def replace(self, name: str, data: bytes, version: Version | None) -> Version:
        """Write an object if it still has this version; with None, if there is none.

        Raises:
            Conflict: It has another. That may be this very write, whose first answer was lost.
        """
        mode: Any = {part: one for part, one in version.items() if one} if version else "create"
        with self._client(len(data)) as client:
            return dict(obstore.put(client, self._start + name, data, mode=mode))

    def delete(self, names: Sequence[str]) -> None:
        def delete_one(name: str) -> None:
            with self._client() as client:
                try:
                    obstore.delete(client, self._start + name)
                except FileNotFoundError:
                    return

        list(transfers.map(delete_one, names))

    def list(self, folder: str = "") -> "tuple[dict[str, Stamp], set[str]]":
        """The objects right in a folder, and the folders in it."""
        start = f"{self._start}{folder}".rstrip("/")
        with self._client() as client:
            found = obstore.list_with_delimiter(client, start or None)
        objects = (one for one in found["objects"] if one["path"] != start)
        return (
            {one["path"].rpartition("/")[2]: _stamp(one) for one in objects},
            {path.rpartition("/")[2] for path in found["common_prefixes"]},
        )

    @contextmanager
    def _client(self, size: int = 0) -> Iterator[Any]:
        try:
            yield _connect(self._bucket, _LARGE_SECONDS if size > _SMALL_BYTES else _SMALL_SECONDS)
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            raise Conflict(f"{self.url} was changed meanwhile.") from None
        except (exceptions.BaseError, FileNotFoundError) as error:
            raise self._explained(error) from None
        except BaseException as error:
            # No `Exception`, so it would end the thread that somebody is waiting for.
            if type(error).__name__ != "PanicException":
                raise
            raise OSError(
                f"No request to {self.url} can be made of these settings. Check that the server's "
                f"address starts with https:// or http://, and that no space or line break has "
                f"got into it or into a credential."
            ) from None

    def _explained(self, error: Exception) -> OSError:
        text = str(error)
        if _NO_BUCKET.search(text):
            return NotADirectoryError(f"There is no bucket {self._bucket}. Make it first.")
        if isinstance(error, FileNotFoundError):
            return FileNotFoundError(f"A file of {self.url} is no longer there.")
        if _NO_TOKEN in text:
            return _no_credentials(self._bucket, _cause(text))
        refusals = exceptions.PermissionDeniedError, exceptions.UnauthenticatedError
        if isinstance(error, refusals) or _REFUSED.search(text):
            return PermissionError(
                f"{self.url} refuses these credentials ({_cause(text)}). They have to allow "
                f"listing and reading there, and for a job also writing and deleting."
            )
        return ConnectionError(f"{self.url} can't be reached ({_cause(text)}).")


def _cause(text: str) -> str:
    """A few words of an error. All of it may quote a signed URL, or the key that was refused."""
    found = _CAUSE.search(text)
    cause = found[found.lastindex or 0] if found else re.split(r"[<\n]", text)[0]
    cause = re.sub(r"https?://\S+", "the server", cause)
    for name, value in os.environ.items():
        if value and _SECRET_SETTING.fullmatch(name):
            cause = cause.replace(value, "***")
    return cause[:300].strip(" .:")


def _stamp(meta: Any) -> Stamp:
    version = {"e_tag": meta["e_tag"], "version": meta["version"]}
    return Stamp(meta["size"], meta["last_modified"].timestamp(), version)


@cache
def _connect(bucket: str, seconds: int) -> Any:
    options: Any = {"timeout": timedelta(seconds=seconds)}
    settings: dict[str, Any] = {}
    if bucket.startswith("s3:"):
        if os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://"):
            options["allow_http"] = True
        if not (os.environ.get("AWS_ACCESS_KEY_ID") or os.environ.get("AWS_SKIP_SIGNATURE")):
            settings["credential_provider"] = _aws_credentials(bucket)
    try:
        return obstore.store.from_url(
            bucket, client_options=options, retry_config=_RETRIES, **settings
        )
    except (exceptions.BaseError, FileNotFoundError) as error:  # It has asked no server yet.
        raise _no_credentials(bucket, _cause(str(error))) from None


def _no_credentials(bucket: str, cause: str) -> PermissionError:
    why = f" ({cause})" if cause else ""
    return PermissionError(
        f"There are no usable credentials for {bucket}{why}. Set {_CREDENTIALS[bucket[:2]]}."
    )


def _aws_credentials(bucket: str) -> Any:
    """As AWS's own tools find them. obstore knows neither profiles nor single sign-on."""
    require("boto3", "Finding AWS credentials", "cloud")
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        return Boto3CredentialProvider(ttl=timedelta(minutes=10))
    except Exception as error:
        cause = "" if isinstance(error, ValueError) else type(error).__name__
        raise _no_credentials(bucket, cause) from None
