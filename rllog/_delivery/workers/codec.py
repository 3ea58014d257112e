"""What workers and the owner send each other: numbers, JSON and raw arrays, never pickles."""

import json
import struct
from dataclasses import fields
from typing import Any

import numpy as np

from ..._inputs.drafts import Draft, Points
from ..._records.kinds import KINDS, Scalars

SCALAR, SCALAR_WITHOUT_STEP, RECORD, FLUSH = range(4)
HEAD = struct.Struct("<BI")
"""Every frame starts with its type and the length of the rest."""

SCALAR_BODY = struct.Struct("<dqd")
"""Value, step and wall time. The name follows."""

FLUSH_FRAME = HEAD.pack(FLUSH, 0)
_SCALAR_FRAME = struct.Struct("<BIdqd")
_JSON_LENGTH = struct.Struct("<I")
ANSWER = struct.Struct("<q")
"""`FLUSHED`, or as the last thing on a connection a receipt: how many records were taken from it.

Only Linux can make every send that is too late fail. Elsewhere one may succeed and never be read,
and the receipt lets its worker count it as lost.
"""
FLUSHED = -1


def _scalar_frame(name: str, value: float, step: int | None, wall_time: float) -> bytes:
    encoded = name.encode()
    kind = SCALAR_WITHOUT_STEP if step is None else SCALAR
    length = SCALAR_BODY.size + len(encoded)
    return _SCALAR_FRAME.pack(kind, length, value, step or 0, wall_time) + encoded


def encode(draft: Any) -> bytes:
    """A draft's fields go as JSON, but for one array or bytes object, which follows as it is."""
    if isinstance(draft, Points) and not draft.relative:
        return b"".join(map(_scalar_frame, draft.names, draft.values, draft.steps, draft.times))
    if isinstance(draft, Scalars):
        columns = draft._codes.astype(np.int64), draft.steps, draft.values, draft.wall_times
        data = b"".join(column.tobytes() for column in columns)
        return _frame(draft.kind, {"labels": draft._labels}, ["columns", None, None], data)
    plain, raw, layout = {}, b"", None
    for name in (field.name for field in fields(draft) if field.init and not field.metadata):
        if isinstance(value := getattr(draft, name), np.ndarray):
            raw, layout = value.data, [name, value.dtype.str, value.shape]  # type: ignore[assignment]
        elif isinstance(value, bytes):
            raw, layout = value, [name, None, None]
        else:
            plain[name] = value
    return _frame(draft.kind, plain, layout, raw)


def _frame(kind: str, plain: dict[str, Any], layout: list[Any] | None, raw: bytes) -> bytes:
    text = json.dumps([kind, plain, layout]).encode()
    head = HEAD.pack(RECORD, _JSON_LENGTH.size + len(text) + memoryview(raw).nbytes)
    return b"".join((head, _JSON_LENGTH.pack(len(text)), text, raw))


def decode(body: bytearray) -> Draft:
    """The draft in the body of a RECORD frame."""
    end = _JSON_LENGTH.size + _JSON_LENGTH.unpack_from(body)[0]
    kind, arguments, layout = json.loads(body[_JSON_LENGTH.size : end])
    if layout:
        name, dtype, shape = layout
        arguments[name] = (
            np.frombuffer(body, dtype, offset=end).reshape(shape) if dtype else bytes(body[end:])
        )
    if "columns" in arguments:
        codes, steps, values, times = np.frombuffer(arguments["columns"], np.int64).reshape(4, -1)
        return Scalars._coded(arguments["labels"], codes, steps, values.view("d"), times.view("d"))
    return Points(**arguments) if kind == Points.kind else KINDS[kind](**arguments)
