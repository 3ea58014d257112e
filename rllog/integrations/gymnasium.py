"""Logging the episodes of Gymnasium environments."""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._inputs import calls
from .._inputs.drafts import Points
from .._inputs.pixels import to_fps, to_pixels
from .._inputs.scalars import to_name
from .._logger import Logger, unwrap_prefixes
from .._record_logger import RecordLogger
from .._support.foreign import to_array
from .._support.messages import describe, explain
from .._support.process import require

_gym = require("gymnasium", "rllog.integrations.gymnasium")
if _gym.__version__.startswith("0."):
    raise ImportError(
        f"rllog.integrations.gymnasium needs Gymnasium 1.0 or later, and this is "
        f"{_gym.__version__}. Run: pip install --upgrade gymnasium"
    )
if TYPE_CHECKING:
    _Wrapper = Any
    _VectorWrapper = Any
    _RecordsArguments = object
else:
    _Wrapper, _VectorWrapper = _gym.Wrapper, _gym.vector.VectorWrapper
    _RecordsArguments = _gym.utils.RecordConstructorArgs

__all__ = ["log_episodes"]

_MAX_VIDEO_BYTES = 1024**3
_UNREADABLE_STEP = "what step() returned can't be read, so returns are NaN or missing"
_Floats = NDArray[np.float64]


def log_episodes(env: Any, logger: Logger, video_every: int | None = None) -> Any:
    """Wrap a Gymnasium environment so that it logs the return and length of each episode.

    They are logged as `episode/return` and `episode/length`, at the episode's last step, counted
    over all episodes of the run: episodes of 10 and 5 steps are logged at steps 9 and 14. A reward
    with several objectives gives `episode/return/0`, `episode/return/1` and so on.

    What can't be logged gets one warning, and never makes `step` or `reset` raise.

    A reward that is no number makes that episode's return NaN. A frame of another size is scaled to
    the first, and a video is cut off at 1 GiB of frames. `AsyncVectorEnv` itself ends a worker
    whose `render()` raises; to survive that, wrap the environments inside it.

    A partial `reset` may name its members in `options`, by `reset_mask` or by `env_idx`.

    Args:
        env: A single or a vector environment. Or a simulator that steps a batch as one `Env`: it
            has `num_envs`, and resets each member in the step that ends its episode, unless its
            `metadata` has the `autoreset_mode` "NextStep" or "Disabled".
        logger: A run from `set_adapter`, or a view of one such as `run.with_prefix("eval")`.
        video_every: Also log episodes 0, n, 2n and so on as `episode/video`. The environment needs
            `render_mode="rgb_array"`. In a vector environment, only the first one is filmed.

    Returns:
        The wrapped environment, to use in place of `env`.
    """
    if video_every is not None and not (isinstance(video_every, int) and video_every > 0):
        raise ValueError(f"video_every is {describe(video_every)}. Pass 1 or more, or None.")
    if video_every and env.render_mode != "rgb_array":
        raise ValueError('video_every needs an environment made with render_mode="rgb_array".')
    recorder = _Recorder(logger, video_every, env.metadata.get("render_fps"))
    if isinstance(env, _gym.vector.VectorEnv):
        return _Vector(env, recorder)
    is_batch = getattr(env.unwrapped, "num_envs", 1) > 1
    return (_Batch if is_batch else _Single)(env, recorder)


class _Recorder:
    """Logs the episodes that a wrapper has counted, and films them."""

    def __init__(self, logger: Logger, video_every: int | None, fps: Any) -> None:
        logger, prefix = unwrap_prefixes(logger)
        self._prefix = prefix + "episode/"
        if not isinstance(logger, RecordLogger):
            raise TypeError(f"log_episodes: got {logger!r}. Pass the run from set_adapter.")
        self._logger, self._every = logger, video_every
        self._episode = 0
        self._frames: list[Any] = []
        self._fps: float | None = None
        if video_every and fps is not None:
            with self.warning_instead("render_fps is ignored"):
                self._fps = to_fps(fps)

    def __deepcopy__(self, memo: Any) -> "_Recorder":
        """A recorder with no episodes yet, as a copied spec can make another environment."""
        fresh = copy.copy(self)
        fresh._episode, fresh._frames = 0, []
        return fresh

    def warn(self, consequence: str, error: Exception) -> None:
        self._logger._warn_once(
            ("log_episodes", self._prefix, consequence),
            f"rllog: log_episodes, {self._prefix[:-1]!r}: {consequence} ({explain(error)})",
        )

    @contextmanager
    def warning_instead(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.warn(consequence, error)

    def add_rewards(self, returns: _Floats, rewards: Any) -> _Floats:
        """The new returns, with a row per environment and a column per objective."""
        try:
            array = to_array(rewards, "A reward is a number, or one number per objective.")
            if len(returns) > 1 and array.shape[:1] != (len(returns),):
                raise ValueError(f"got shape {array.shape} for {len(returns)} environments")
            array = array.reshape(len(returns), -1)
            if array.shape == returns.shape:
                return returns + array.astype(np.float64)
            # A plain 0 fits any number of objectives, and so does an episode's start.
            if array.shape[1] == 1 and not array.any():
                return returns
            if array.size and not returns.any():
                return array.astype(np.float64)
            raise ValueError(f"got {array.shape[1]} objectives after {returns.shape[1]}")
        except Exception as error:
            self.warn("a reward can't be added up, so its episode's return is NaN", error)
            return np.full_like(returns, np.nan)

    def log_ended(self, returns: _Floats, lengths: list[int]) -> None:
        """Log ended episodes as one record, so that no worker gets between their numbers."""
        objectives = returns.shape[1]
        series = ["return"] if objectives == 1 else [f"return/{i}" for i in range(objectives)]
        with self.warning_instead("episodes are not logged"):
            if self._logger._enabled():
                names = [
                    to_name(self._prefix + one) for one in (*series, "length") for _ in lengths
                ]
                values = [float(value) for value in (*returns.T.flat, *lengths)]
                durations, times = (objectives + 1) * lengths, [time.time()] * len(names)
                self._logger._submit(Points(names, values, durations, times, True))

    def start_video(self, render: Callable[[], Any]) -> None:
        self._frames = []
        self.film(render)

    def film(self, render: Callable[[], Any]) -> None:
        """Add a frame to the video, if this episode gets one."""
        if not (self._every and self._episode % self._every == 0 and self._logger._enabled()):
            return
        notice = self._logger._notice("video", self._prefix + "video")
        if self._frames and (len(self._frames) + 1) * self._frames[0].nbytes > _MAX_VIDEO_BYTES:
            notice("cut off at 1 GiB of frames")
            return
        with self.warning_instead("frames that can't be rendered are left out of the video"):
            frame = to_pixels(render(), None, notice)
            if self._frames and frame.shape != self._frames[0].shape:
                notice("frames of another size are scaled to that of the first")
                frame = _scaled(frame, *self._frames[0].shape[:2])
            self._frames.append(frame)

    def end_video(self) -> None:
        frames, self._frames = self._frames, []
        self._episode += 1
        if frames:
            name, options = self._prefix + "video", {"fps": self._fps, "layout": "THWC"}
            with self.warning_instead("videos are not logged"):
                notice = self._logger._notice("video", name)
                video = calls.video(name, frames, None, time.time(), notice, options)
                at_its_episode: Any = self._prefix + "length"
                self._logger._submit(replace(video, step=at_its_episode))


def _scaled(frame: Any, height: int, width: int) -> Any:
    rows = np.arange(height) * frame.shape[0] // height
    columns = np.arange(width) * frame.shape[1] // width
    return frame[rows[:, None], columns]


class _Single(_Wrapper, _RecordsArguments):  # type: ignore[misc]
    """Counts the episodes of one environment."""

    def __init__(self, env: Any, recorder: _Recorder) -> None:
        _gym.utils.RecordConstructorArgs.__init__(self, recorder=recorder)
        super().__init__(env)
        self._recorder = copy.deepcopy(recorder)
        self._return: _Floats = np.zeros((1, 1))
        self._length = 0
        self._autoreset = _find_autoreset(env)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        self._start_episode()
        self._recorder.start_video(self.env.render)
        return result

    def step(self, action: Any) -> Any:
        only_resets = self._autoreset is not None and self._autoreset.autoreset
        result = self.env.step(action)
        try:
            if only_resets:
                self._recorder.start_video(self.env.render)
            else:
                self._count(*result[1:4])
        except Exception as error:
            self._return[:] = np.nan
            self._recorder.warn(_UNREADABLE_STEP, error)
        return result

    def _start_episode(self) -> None:
        self._return, self._length = np.zeros_like(self._return), 0

    def _count(self, reward: Any, terminated: Any, truncated: Any) -> None:
        is_plain = isinstance(reward, float) or (type(reward) is int and reward.bit_length() < 64)
        if is_plain and self._return.size == 1:
            self._return[0, 0] += reward
        else:
            self._return = self._recorder.add_rewards(self._return, reward)
        self._length += 1
        self._recorder.film(self.env.render)
        if terminated or truncated:
            self._recorder.log_ended(self._return, [self._length])
            self._recorder.end_video()
            self._start_episode()


def _find_autoreset(env: Any) -> Any:
    """The `Autoreset` among the wrappers of `env`, or None."""
    while isinstance(env, _gym.Wrapper):
        if isinstance(env, _gym.wrappers.Autoreset):
            return env
        env = env.env
    return None


class _CountsMany:
    """The part of a wrapper that counts the episodes of several environments.

    Gymnasium's own wrapper for that zeroes every episode on a partial reset.
    """

    env: Any

    def _start_counting(self, recorder: _Recorder, count: int, usual_mode: str) -> None:
        self._recorder = recorder
        mode = _autoreset_mode(self.env, usual_mode)
        self._resets_at_once, self._resets_next = mode == "SameStep", mode == "NextStep"
        self._returns: _Floats = np.zeros((count, 1))
        self._lengths = np.zeros(count, int)
        self._resetting = np.zeros(count, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        # Read first, as Gymnasium takes the mask out of `options`.
        chosen = dict(options) if isinstance(options, dict) else {}
        result = self.env.reset(seed=seed, options=options)
        try:
            which = self._those_reset(chosen)
        except Exception as error:
            self._returns[:] = np.nan
            self._recorder.warn("a reset_mask can't be read, so the open returns are NaN", error)
            return result
        self._returns[which] = self._lengths[which] = self._resetting[which] = 0
        if which[0]:
            self._recorder.start_video(self._render_first)
        return result

    def _those_reset(self, options: dict[str, Any]) -> NDArray[np.bool_]:
        if (mask := options.get("reset_mask")) is not None:
            return self._flags(mask)
        if (indices := options.get("env_idx")) is None:  # ManiSkill's partial reset.
            return np.ones_like(self._resetting)
        which = np.zeros_like(self._resetting)
        which[to_array(indices, "It should hold the numbers of environments.")] = True
        return which

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        try:
            self._count(*result[1:4])
        except Exception as error:
            self._returns[:] = np.nan
            self._recorder.warn(_UNREADABLE_STEP, error)
        return result

    def _count(self, rewards: Any, terminated: Any, truncated: Any) -> None:
        ended = (self._flags(terminated) | self._flags(truncated)) & ~self._resetting
        self._returns = self._recorder.add_rewards(self._returns, rewards)
        self._returns[self._resetting] = 0
        self._lengths += ~self._resetting
        self._resetting = ended & self._resets_next
        if ended.any():
            self._recorder.log_ended(self._returns[ended], self._lengths[ended].tolist())
            self._returns[ended] = self._lengths[ended] = 0
        if not (ended[0] and self._resets_at_once):
            self._recorder.film(self._render_first)
        if ended[0]:
            self._recorder.end_video()
            if self._resets_at_once:  # What it shows now is the start of the next episode.
                self._recorder.film(self._render_first)

    def _flags(self, flags: Any) -> NDArray[np.bool_]:
        array = to_array(flags, "It should hold one flag per environment.")
        return array.astype(bool, copy=False).reshape(len(self._lengths))

    def _render_first(self) -> Any:
        shown = self.env.render()
        # A simulator may draw its whole scene as one picture.
        return shown if getattr(shown, "ndim", 0) == 3 and shown.shape[-1] <= 4 else shown[0]


class _Vector(_CountsMany, _VectorWrapper):  # type: ignore[misc]
    """Counts the episodes of a vector environment."""

    def __init__(self, env: Any, recorder: _Recorder) -> None:
        _VectorWrapper.__init__(self, env)
        self._start_counting(recorder, env.num_envs, "NextStep")


class _Batch(_CountsMany, _Wrapper, _RecordsArguments):  # type: ignore[misc]
    """Counts the episodes of a simulator that steps a batch as one `Env`, as Isaac Lab does."""

    def __init__(self, env: Any, recorder: _Recorder) -> None:
        _gym.utils.RecordConstructorArgs.__init__(self, recorder=recorder)
        _Wrapper.__init__(self, env)
        self.num_envs = env.unwrapped.num_envs
        self._start_counting(copy.deepcopy(recorder), self.num_envs, "SameStep")


def _autoreset_mode(env: Any, usual: str) -> str:
    """`NextStep`, which is all that Gymnasium 1.0 has, `SameStep` or `Disabled`."""
    # The attribute goes first: vector environments of one class can share their `metadata`.
    stated = env.metadata.get("autoreset_mode", usual)
    mode = getattr(env.unwrapped, "autoreset_mode", stated)
    return str(getattr(mode, "value", mode))
