"""What a backend's error says: about the record, about the backend, or nothing."""

from .._backend import DATA_STATUSES, Refused

ErrorKind = tuple[type, int]
"""An error's class and HTTP status, by which two failures count as the same."""


class TakenOver(Refused):
    """A later attempt has resumed the run, so what this one has yet to send is no part of it."""


def kind_of(error: BaseException) -> ErrorKind:
    return type(error), http_status(error)


def http_status(error: BaseException) -> int:
    """The status in an error of requests, httpx or urllib, or 0."""
    code = getattr(error, "code", None) if isinstance(error, OSError) else None
    status = getattr(getattr(error, "response", None), "status_code", code)
    return status if isinstance(status, int) else 0


def is_refusal(error: BaseException) -> bool:
    """Whether the backend says that it will never take what it was given."""
    return isinstance(error, Refused | NotImplementedError) or http_status(error) in DATA_STATUSES


def refused_count(error: BaseException) -> int | None:
    """How many records the backend says that it has refused, if it has kept the others."""
    return error.count if isinstance(error, Refused) else None


def may_be_about_record(error: BaseException, is_local: bool) -> bool:
    """Whether other records might get through where this one fails, and always will.

    A full disk or a busy server may take a small record, and that proves nothing about a large one.
    """
    return http_status(error) in (0, 500) and not (is_local and isinstance(error, OSError))
