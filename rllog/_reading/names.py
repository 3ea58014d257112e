"""What a name tells: which hparams are seeds, which metrics matter most, and which way is up."""

import re
from collections import Counter
from collections.abc import Iterable

SYSTEM = "system/"
# By what users look for first. A name with words of several, such as `reward_loss`, is the last.
_TOPICS = (
    {"return", "returns", "ret", "rew", "score"},
    {"reward", "rewards"},
    {"success", "successes", "solved", "win"},
    {"loss", "losses"},
)
_OTHER, _COUNTER, _OF_THE_MACHINE = range(len(_TOPICS), len(_TOPICS) + 3)
_SIDE_STATISTICS = {"std", "stddev", "var", "min", "max", "num", "count", "scale", "coef", "norm"}
_COUNTERS = {"time", "timer", "timers", "timesteps", "step", "steps", "epoch", "iterations", "pid"}
_LOWER_IS_BETTER = {"loss", "losses", "error", "cost", "regret"}
_PER_TOPIC = 2
_SEED = re.compile(r"(^|[._/-])(seed|random_state)([._/-]|$)|seed$", re.IGNORECASE)
# These say where a run is kept and what it is called, and differ between any two runs.
_BOOKKEEPING = re.compile(
    r"(^|[._/-])((log|out|output|save|checkpoint|ckpt|work|run|exp|model)_?(dir|path|folder)"
    r"|(run|job|trial)[._]?(name|id)|tensorboard_log|timestamp|start_time|hostname|pid)$",
    re.IGNORECASE,
)


def is_seed(key: str) -> bool:
    return bool(_SEED.search(key))


def is_bookkeeping(key: str) -> bool:
    """Whether an hparam only says where or when a run ran, or what it is called."""
    return bool(_BOOKKEEPING.search(key))


def is_system(name: str) -> bool:
    """Whether a metric is of the machine. Those go on while training hangs."""
    return name.startswith(SYSTEM)


def lower_is_better(name: str) -> bool:
    return not _LOWER_IS_BETTER.isdisjoint(_words(name))


def by_interest(names_of_each_run: Iterable[Iterable[str]]) -> list[str]:
    """All names: return, reward, success, loss, and the rest. Those of more runs come first."""
    runs_with = Counter(name for names in names_of_each_run for name in names)
    topics = {name: _topic(name) for name in runs_with}

    def rank(name: str) -> tuple[int, int, bool, int, str]:
        words = _words(name)
        # `losses/approx_kl` is only filed under losses, and `losses/value_loss` is one.
        is_only_filed = _topic(name.rpartition("/")[2]) != topics[name]
        return topics[name], -runs_with[name], is_only_filed, len(words), name

    # Ten kinds of reward must not crowd out the success rate.
    first, later, taken = list[str](), list[str](), Counter[int]()
    for name in sorted(runs_with, key=rank):
        taken[topic := topics[name]] += 1
        (first if topic < _OTHER and taken[topic] <= _PER_TOPIC else later).append(name)
    return first + later


def _topic(name: str) -> int:
    if is_system(name):
        return _OF_THE_MACHINE
    words = _words(name)
    found = [place for place, topic in enumerate(_TOPICS) if not topic.isdisjoint(words)]
    if found and _SIDE_STATISTICS.isdisjoint(words):
        return found[-1]
    return _OTHER if _COUNTERS.isdisjoint(words) else _COUNTER


def _words(name: str) -> list[str]:
    """Of `rollout/ep_rew_mean` as of `AverageEpRet`."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
