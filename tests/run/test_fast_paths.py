"""Each quick way to log or to write gives what the plain one does."""

import random
from collections import OrderedDict, defaultdict, namedtuple
from enum import Enum
from itertools import count, pairwise
from math import inf, nan

import numpy as np
import pytest
from helpers import both_scalars, csv_rows, events
from tensorboard.compat.proto.event_pb2 import Event

import rllog
from rllog._disk.index import STRETCH_BYTES, AppendFile, Index
from rllog._inputs.drafts import RELATIVE, NameIds, packer
from rllog._records.kinds import MAX_STEP, Scalars
from rllog._records.tally import Tally
from rllog._store.scalar_rows import scalar_rows
from rllog._tfevents.framing import frame, record_edges
from rllog._tfevents.scalars import scalar_events, scalar_prefix

NAMES = ["a", "b", "a/b", "null", "=1", 'x,"y"\n', "é☃\0", "[%s]\\", "long" * 250]
VALUES = [0.0, -0.0, 1e16, 1e-7, 5e-324, -2.2250738585072014e-308, 1e300, nan, inf, -inf]
Pair = namedtuple("Pair", "a b")
Key = Enum("Key", {"A": "a"}, type=str)


def random_block(rng):
    """Calls of the same names, of which one point may be out of line."""
    width = rng.choice([2, 3, 4, 10, 70, 499])
    calls = rng.choice([1, 2, 5, 5000 // width])
    names = [f"{rng.choice(NAMES)}{number}" for number in range(width)] * calls
    first = rng.choice([0, 120, -3, -MAX_STEP, MAX_STEP - 5000])
    steps = (first + np.arange(calls) // rng.choice([1, 1, 2])).repeat(width)
    times = (1.8e9 + np.arange(calls) * rng.choice([0, 1e-5, 0.3])).repeat(width)
    odd = VALUES[: rng.choice([7, None])]
    values = [rng.choice(odd) if rng.random() < 0.2 else rng.gauss(0, 1) for _ in names]
    place, flaw = rng.randrange(len(names)), rng.randrange(8)
    if flaw == 0:
        steps[place] += 1
    elif flaw == 1:
        times[place] += 1
    elif flaw == 2:
        names[place], names[place - 1] = names[place - 1], names[place]
    return Scalars(names, steps, values, times)


def not_as_a_grid(block):
    plain = Scalars(block.names, block.steps, block.values, block.wall_times)
    vars(plain)["_is_grid"] = False
    return plain


def test_a_grid_gives_the_same_bytes_in_both_files():
    blocks = [random_block(random.Random(seed)) for seed in range(150)]
    assert 50 < sum(block._is_grid for block in blocks) < 140
    for block in blocks:
        plain = not_as_a_grid(block)
        assert bytes(scalar_rows(block)) == scalar_rows(plain)
        data = bytes(scalar_events(block, scalar_prefix))
        assert data == bytes(scalar_events(plain, scalar_prefix))

        edges = record_edges(data)
        payloads = [data[start + 12 : end - 4] for start, end in pairwise(edges)]
        assert data == b"".join(map(frame, payloads))
        parsed = map(Event.FromString, payloads)
        found = [(value.tag, event.step) for event in parsed for value in event.summary.value]
        assert found == [point[:2] for point in block]


def test_a_grid_has_room_for_the_longest_numbers():
    longest = [-2.2250738585072014e-308] * 4000
    block = Scalars([*"abcd"] * 1000, [-MAX_STEP] * 4000, longest, longest)
    assert block._is_grid
    assert bytes(scalar_rows(block)) == scalar_rows(not_as_a_grid(block))


@pytest.mark.parametrize("seed", range(3))
def test_packed_calls_come_back_as_they_were(seed):
    rng, ids = random.Random(seed), NameIds()
    for _ in range(100):
        kinds = [
            (tuple(rng.choices("abc", k=rng.randint(1, 5))), rng.choice([0, RELATIVE]))
            for _ in range(rng.choice([1, 1, 2, 3]))
        ]
        calls, points, durations = [], [], []
        for names, relative in rng.choices(kinds, k=rng.randint(1, 6)):
            # Small numbers, which look like ids.
            step, now = rng.randrange(6), rng.randrange(6) * 5e-324
            values = [rng.randrange(6) * 5e-324 for _ in names]
            calls.append(packer(len(names))(ids[names] + relative, step, now, *values))
            points += [(name, step, value, now) for name, value in zip(names, values)]
            durations += [bool(relative)] * len(names)
        block, is_duration = ids.unpack(calls)
        assert ([*block], is_duration.tolist()) == (points, durations)


def test_large_and_small_pieces_are_appended_whole(tmp_path):
    file, expected = AppendFile(Index(tmp_path / "file", lambda _: iter(())), b"header"), b"header"
    for sizes in ([3 * STRETCH_BYTES, 1], [5, 6], [STRETCH_BYTES]):
        for size in sizes:
            file.append(memoryview(data := random.Random(size).randbytes(size)), Tally(), 1)
            expected += data
        file.flush()
        assert (file.path.read_bytes(), file.index.end) == (expected, len(expected))


def random_tree(rng, depth=0):
    """With so few keys that names collide, and that trees differ only in their depths."""
    keys = rng.choices(["a", "b", "a/b"] * 4 + ["", "1", 1, True, 1.0, Key.A], k=rng.randrange(4))
    tree = {
        key: random_tree(rng, depth + 1) if depth < 3 and rng.random() < 0.4 else None
        for key in keys
    }
    return rng.choice([dict, dict, OrderedDict, lambda tree: defaultdict(float, tree)])(tree)


def filled(tree, rng):
    """The same keys, with new values. A few are no numbers."""
    if tree is not None:
        copy = tree.copy()
        copy.update({key: filled(value, rng) for key, value in tree.items()})
        return copy
    if rng.random() < 0.04:
        return rng.choice(["1", None, 10**400, 1j, np.ones(2), Pair(1, 2), {"a": 1}, {}, [3]])
    return rng.choice([rng.random(), rng.choice(VALUES), 3, True, np.float32(0.1), np.ones(1)])


def outcome(run, seed, monkeypatch):
    """The errors and the files' contents after a seeded row of calls."""
    rng, errors = random.Random(seed), []
    trees = [random_tree(rng) for _ in range(25)]
    with run:
        for number in range(1200):
            # Each call is a moment of its own, so events are the same however calls are batched.
            monkeypatch.setattr("rllog._run.run.time", lambda now=1.8e9 + number: now)
            logger = run.with_prefix("a") if rng.random() < 0.2 else run
            step = rng.choice([number] * 20 + [None, None, np.int64(number), 0.5, -(2**63)])
            try:
                logger.log_metrics(filled(rng.choice(trees), rng), step, strict=rng.random() < 0.9)
            except (TypeError, ValueError) as error:
                errors.append((number, repr(error)))
    logged = [event.SerializeToString() for event in events(run.log_dir) if event.summary.value]
    # A point that happens to be written alone may be spelt otherwise, as in 1e-07 for 1e-7.
    rows = [{**row, "value": float(row["value"]).hex()} for row in csv_rows(run.log_dir)]
    return errors, rows, logged


@pytest.mark.filterwarnings("ignore:rllog")
@pytest.mark.parametrize("seed", range(5))
def test_known_shapes_give_the_same_files_and_errors_as_new_ones(seed, monkeypatch):
    quick = outcome(rllog.set_adapter("tensorboard", "quick"), seed, monkeypatch)
    monkeypatch.setattr(rllog.Run, "_enable_fast_path", lambda run, names: None)
    assert quick == outcome(rllog.set_adapter("tensorboard", "plain"), seed, monkeypatch)
    assert all(quick)


@pytest.fixture
def full_checks(monkeypatch):
    """The trees that did not take the fast path. The pump never closes it."""
    monkeypatch.setattr("rllog._delivery.pump._DOZE_AFTER", inf)
    monkeypatch.setattr("rllog._delivery.fanout.Fanout.congested", lambda fanout: False)
    trees, submit = [], rllog.Run._submit_metrics

    def noting(run, tree, *arguments):
        trees.append(tree)
        return submit(run, tree, *arguments)

    monkeypatch.setattr(rllog.Run, "_submit_metrics", noting)
    return trees


def test_each_shape_is_checked_once_and_its_values_are_copied(full_checks):
    inner, numbers = {}, count()
    with rllog.set_adapter("tensorboard", "run") as run:
        for step in range(10):
            inner[0] = next(numbers)
            run.log_metrics({"a": inner, "b": np.array([1.0]), "c": {}}, step)
            inner[0] = next(numbers)
            run.with_prefix("p").log_metrics(inner, step)
    assert len(full_checks) == 2
    assert both_scalars(run.log_dir) == {
        "a/0": [(step, 2 * step) for step in range(10)],
        "b": [(step, 1) for step in range(10)],
        "p/0": [(step, 2 * step + 1) for step in range(10)],
    }


def test_endless_trees_are_refused_beside_known_ones(full_checks, monkeypatch):
    monkeypatch.setattr("rllog._inputs.metrics.MAX_METRICS", 1000)
    monkeypatch.setattr("rllog._inputs.shapes.MAX_METRICS", 1000)
    looped, doubled = {}, {"a": 1.0}
    looped["a"] = looped
    for _ in range(30):
        doubled = {"a": doubled, "b": doubled}
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_metrics({"a": {"a": 1.0}}, 0)
        with pytest.raises(ValueError, match="holds itself"):
            run.log_metrics(looped, 1)
        with pytest.raises(ValueError, match="over 1,000 keys"):
            run.log_metrics(doubled, 1)
    assert both_scalars(run.log_dir) == {"a/a": [(0, 1)]}
