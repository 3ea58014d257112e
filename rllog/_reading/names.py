"""What a name tells: which hparams are seeds, which metrics matter most, and which way is up."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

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
_LOWER_IS_BETTER = {
    *("loss", "losses", "error", "errors", "err", "cost", "costs", "regret", "violations"),
    *("mse", "rmse", "mae", "mape", "nll", "perplexity", "ppl", "bpd", "wer", "cer", "fid"),
}
# They are often filed under losses, as CleanRL's `losses/explained_variance` is.
_NEVER_A_LOSS = {"accuracy", "acc", "explained"}
_PER_TOPIC = 2
# `seed_steps` and `num_seed_frames` say how long an agent acts at random.
_SEED = re.compile(
    r"(^|[._/-])(seed(?![_-](step|frame|episode|sample))|random_state)([._/-]|$)|seed$"
    r"|^(run|trial|replicate|repetition)$",
    re.IGNORECASE,
)
# These say where or when a run ran, what it is called, and who is told of it.
_BOOKKEEPING = re.compile(
    r"(^|[._/-])("
    r"(log|out|output|save|checkpoint|ckpt|work|run|exp|model|result|video|tb|tmp|cache)s?"
    r"_?(dir|path|folder)|tensorboard_log|cwd"
    r"|(run|job|trial)[._]?(name|id|num|number|index|idx)|experiment_(id|tag)|uuid"
    r"|timestamp|(start|launch)_(time|date)|created_at"
    r"|host(_?name)?|node_?(name|list|ip)|pid|port|master_addr|(local|global|node)_rank"
    r"|device|(device|gpu)_?ids?|cuda_visible_devices|resume|verbose"
    r")$|(^|[._])(wandb|slurm)([._]|$)|^(date|gpu|cuda|node)$",
    re.IGNORECASE,
)
_WEIGHTS_PATH = re.compile(r"(^|[._/-])(model|checkpoint|ckpt)_?path$", re.IGNORECASE)
_TASK = re.compile(
    r"(^|\.)(env|environment|task|game|domain|dataset|scenario)([._ -]?(id|name))?$|^map_name$",
    re.IGNORECASE,
)


def is_seed(key: str) -> bool:
    return bool(_SEED.search(key))


def is_of_evaluation(key: str) -> bool:
    return not {"eval", "evaluation", "test"}.isdisjoint(_words(key))


def is_bookkeeping(key: str) -> bool:
    """Whether an hparam only says where or when a run ran, or what it is called."""
    return bool(_BOOKKEEPING.search(key))


def may_name_first_weights(key: str) -> bool:
    """Whether a key that `is_bookkeeping` may as well say which weights a run began with."""
    return bool(_WEIGHTS_PATH.search(key))


def is_task(key: str) -> bool:
    """Whether an hparam names what an agent was trained on, as `env_id` does."""
    return bool(_TASK.search(key))


def rllog_settings(config: Mapping[str, Any]) -> set[str]:
    """The dotted keys of a config that are rllog's own, as Hydra's `logger` group is."""
    sections = tuple(
        f"{section}."
        for section, _, last in (key.rpartition(".") for key in config)
        if section
        and (
            (last == "_target_" and str(config[f"{section}.{last}"]).startswith("rllog."))
            or (last == "adapter" and f"{section}.exp_name" in config)
        )
    )
    return {key for key in config if key.startswith(sections)}


def is_system(name: str) -> bool:
    """Whether a metric is of the machine. Those go on while training hangs."""
    return name.startswith(SYSTEM)


def lower_is_better(name: str) -> bool:
    """The one rule for which way a metric is better, where the user has not said."""
    words = _words(name)
    return not _LOWER_IS_BETTER.isdisjoint(words) and _NEVER_A_LOSS.isdisjoint(words)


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
