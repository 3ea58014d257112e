"""Whatever a call accepts is stored. The rest is refused at that line, and costs nothing else."""

import enum
import itertools
import math
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import WINDOWS, both_scalars, contents, event_scalars, read_json
from hypothesis import given, settings
from hypothesis import strategies as st

import rllog
from rllog._delivery.workers import codec
from rllog.testing import MemoryLogger


class Dots(dict):
    __getattr__ = dict.get


class Growing(dict):
    """As addict's Dict: reading a key that is not there makes it."""

    def __getattr__(self, key):
        return self.setdefault(key, Growing())


class Strict(dict):
    __getattr__ = dict.__getitem__


class Easy(dict):
    """As EasyDict: keys are attributes, and hide the methods."""

    def __init__(self, **keys):
        super().__init__(**keys)
        self.__dict__ = self


class Unspeakable(Exception):
    def __str__(self):
        raise RuntimeError


def fail(*arguments, **keywords):
    raise Unspeakable


def odd(base=object, *arguments, **methods):
    """An instance of a subclass of `base`. `repr=f` gives it the method `__repr__`."""
    members = {f"__{name}__": method for name, method in methods.items()}
    return type("Odd", (base,), members)(*arguments)


def shared(wrap, levels=12):
    value = 1.0
    for _ in range(levels):
        value = wrap(value)
    return value


def holds_itself():
    value = []
    value.append(value)
    return value


BASES = [(object,), (str, "text"), (int, 3), (float, 2.0), (list, [1.0]), (dict, {"k": 1.0})]
METHODS = "repr str len iter array eq getattr getattribute hash bool float int lt radd format"
HOSTILE = [
    *(odd(*base, **{method: fail}) for base in BASES for method in METHODS.split()),
    *(odd(*base, getattr=lambda self, name: self) for base in BASES),
    *(odd(*base, repr=lambda self: "\ud800\x1b") for base in BASES),
    *(odd(*base, len=lambda self: 0) for base in BASES),
    odd(int, 3, int=lambda self: 10**5000),
    odd(int, 2**70, le=lambda self, other: True, ge=lambda self, other: True),
    odd(float, math.nan, eq=lambda self, other: True, le=lambda self, other: True),
    odd(str, "x" * 2000, len=lambda self: 1),
    odd(str, "auto", eq=lambda self, other: True),
    odd(len=lambda self: 2, getitem=lambda self, index: 1.0),
    odd(array=lambda self, *arguments, **keywords: "no array"),
    odd(fspath=lambda self: 3),
    enum.Enum("Colour", {"\x1b": 1})(1),
    *(10**5000, -(10**400), 2**64, 1e308, math.nan, Decimal("sNaN"), Fraction(10**400), 1j),
    *("\ud800", "\x00\x1b", "", b"\xff", None, ..., print, SimpleNamespace(a=10**5000)),
    *(np.longdouble(2), np.datetime64(0, "s"), np.array([None]), np.ma.masked, np.zeros((2, 0))),
    *(np.zeros(2, "i1,f4"), np.ones((5, 5), ">f4"), np.ones((2, 5, 5, 3))[::-1], [[1], [1, 2]]),
    *(kind(k=1.0) for kind in (Dots, Growing, Strict, Easy)),
    holds_itself(),
]
FRAMES = np.zeros((2, 5, 5, 3), np.uint8)
CALLS = [
    lambda log, x: log.log_scalar(x, 1.0),
    lambda log, x: log.log_scalar("s", x),
    lambda log, x: log.log_scalar("s", 1.0, x),
    lambda log, x: log.log_metrics(x),
    lambda log, x: log.log_metrics({"m": x}),
    lambda log, x: log.log_metrics({"m": 1.0}, x),
    lambda log, x: log.log_hparams(x),
    lambda log, x: log.log_hparams({"h": [x]}),
    lambda log, x: log.log_histogram(x, [1.0, math.nan]),
    lambda log, x: log.log_histogram("h", x),
    lambda log, x: log.log_histogram("h", [1, 2], bins=x),
    lambda log, x: log.log_histogram("h", [1, 2], walltime=x),
    lambda log, x: log.log_histogram("h", [1, 2], other=x),
    lambda log, x: log.log_video("v", x),
    lambda log, x: log.log_video("v", FRAMES, fps=x),
    lambda log, x: log.log_video("v", FRAMES, layout=x),
    lambda log, x: log.log_image("i", x),
    lambda log, x: log.log_text("t", x),
    lambda log, x: log.log_text(x, "text"),
]
RUN_CALLS = [
    lambda log, x: log.log_series("r", x),
    lambda log, x: log.log_series("r", [x]),
    lambda log, x: log.log_series("r", [1.0], [x]),
    lambda log, x: log.log_buffer({"group": {"b": x}}),
    lambda log, x: log.log_buffer({"b": x}),
    lambda log, x: log.log_buffer({"b": [x]}),
    lambda log, x: log.with_prefix("p").log_scalar(x, 1.0),
    lambda log, x: rllog.LogBuffer().append(x, x),
    lambda log, x: rllog.LogBuffer().append("b", x),
]


def good_points(run):
    """Through rllog's reader: on Python 3.10 the `csv` module stops at a NUL in another name."""
    steps, values, _ = rllog.read_run(run.log_dir).scalars("good")
    points = list(zip(steps.tolist(), values.tolist()))
    assert event_scalars(run.log_dir)["good"] == points
    return points


@settings(max_examples=15)
@given(st.randoms(use_true_random=True))
def test_every_good_scalar_arrives_among_hostile_values(tmp_path_factory, random):
    folder = tmp_path_factory.mktemp("logs")
    with rllog.set_adapter(["tensorboard", "console"], "run", log_dir=folder) as run:
        for step in range(150):
            with suppress(TypeError, ValueError):
                random.choice(CALLS + RUN_CALLS)(run, random.choice(HOSTILE))
            run.log_scalar("good", float(step), step)
        run.log_hparams({"last": 1})
    assert good_points(run) == [(step, step) for step in range(150)]
    assert read_json(run.log_dir, "hparams.json")["last"] == 1
    assert read_json(run.log_dir)["lost"] == {}


class Sender(MemoryLogger):
    """Stores each record as a worker's would arrive. A failure here is no refusal."""

    def _submit(self, record):
        try:
            frame = codec.encode(record)
            if frame and frame[0] == codec.RECORD:
                record = codec.decode(bytearray(frame[codec.HEAD.size :]))
            super()._submit(record)
        except Exception as error:
            raise AssertionError("accepted, but not sent") from error


@pytest.mark.parametrize("call", CALLS)
def test_a_worker_can_send_whatever_is_accepted(call):
    sender, refused = Sender(), 0
    for value in HOSTILE:
        try:
            call(sender, value)
        except (TypeError, ValueError) as error:
            refused += 1
            assert str(error).startswith("log_")
            assert str(error).isprintable()
    assert refused


@pytest.mark.parametrize("call", RUN_CALLS)
def test_series_and_buffers_store_whatever_they_accept(call):
    with rllog.set_adapter("tensorboard", "run") as run:
        for value in HOSTILE:
            with suppress(TypeError, ValueError):
                call(run, value)
        run.log_scalar("good", 1.0)
    assert good_points(run) == [(0, 1)]
    assert read_json(run.log_dir)["lost"] == {}


@pytest.mark.parametrize("kind", [Dots, Growing, Strict, Easy])
def test_a_mapping_is_a_mapping_whatever_its_attributes(kind):
    config = kind(lr=0.1, items=2, model=kind(api_key="hunter-key", shape=[kind(size=3)]))
    metrics = kind(loss=1.0, items=kind(a=2.0, b=3.0))
    buffer = kind(clear=[4.0], eval=kind(score=[5.0, 6.0]))
    before = repr((config, metrics))
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_hparams(config)
        run.with_prefix("p").log_metrics(metrics)
        run.log_buffer(buffer)
        for refusing in (run.log_scalar, run.log_image, run.log_video, run.log_histogram):
            with pytest.raises(TypeError):
                refusing("x", config)
    assert (repr((config, metrics)), buffer) == (before, {})
    model = {"api_key": "***", "shape": [{"size": 3}]}
    assert read_json(run.log_dir, "hparams.json") == {"lr": 0.1, "items": 2, "model": model}
    assert not [path for path, data in contents("logs").items() if b"hunter" in data]
    assert both_scalars(run.log_dir) == {
        "p/loss": [(0, 1)],
        "p/items/a": [(0, 2)],
        "p/items/b": [(0, 3)],
        "clear": [(0, 4)],
        "eval/score": [(0, 5), (1, 6)],
    }


def test_subclasses_arrive_as_the_plain_values_that_they_hold():
    memory = MemoryLogger()
    memory.log_scalar(odd(str, "a", str=fail), odd(float, 2.0, eq=fail), odd(int, 3, le=fail))
    memory.log_hparams({"k": odd(str, "v", str=fail), "n": 10**4299})
    ((name, ((step, value),)),) = memory.scalars.items()
    assert [(type(x), x) for x in (name, step, value)] == [(str, "a"), (int, 3), (float, 2.0)]
    assert memory.hparams == {"k": "v", "n": 10**4299}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda log: log.log_hparams({"a": {"k": 10**5000}}), "'a.k' has over 4,300 digits"),
        (lambda log: log.log_hparams({"k": np.zeros((10**9, 0))}), "1,000,000 values"),
        (lambda log: log.log_hparams({"k": shared(lambda x: [x] * 9)}), "1,000,000 values"),
        (lambda log: log.log_hparams({"k": ["x" * 10**6] * 10**3}), "characters"),
        (lambda log: log.log_hparams({"k" * 10**6: dict.fromkeys(range(100))}), "characters"),
        (lambda log: log.log_metrics(shared(lambda x: dict.fromkeys("abcdef", x))), "keys"),
        (lambda log: log.log_histogram("h", [1], walltime=10**400), "walltime"),
        (lambda log: log.log_histogram("h", itertools.repeat(1.0)), "yields over"),
        (lambda log: log.log_histogram("h", np.broadcast_to(0.0, 10**9)), "Log a sample"),
    ],
)
def test_what_is_too_large_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(MemoryLogger())


def test_control_characters_stay_text_in_warnings(warned):
    with rllog.set_adapter("csv", "run") as run:
        run.log_scalar("\x1b[31m\u202e", 1.0)
    (run.log_dir / "hparams.json").write_text("[")
    clear = "\x9b2J" if WINDOWS else "\x1b[2J"  # Windows allows only the first in a name.
    stored = rllog.read_run(run.log_dir.rename(f"logs/{clear}"))
    with pytest.raises(KeyError) as refusal:
        stored.scalars("other")
    assert r"\x1b[31m\u202e" in str(refusal.value)
    assert str(refusal.value).isprintable()
    assert stored.hparams == {}
    assert [ascii(clear)[1:-1] in message and message.isprintable() for message in warned] == [True]
