"""Logging the episodes of Gymnasium environments."""

import copy
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from .._convert import records
from .._convert.arrays import to_array
from .._errors import describe
from .._logger import Logger, Prefixed
from .._process import require
from .._record_logger import RecordLogger
from .._records import Scalars

_gym = require("gymnasium", "rllog.integrations.gymnasium")
if TYPE_CHECKING:
    _Wrapper = Any
    _VectorWrapper = Any
    _RecordsArguments = object
else:
    _Wrapper, _VectorWrapper = _gym.Wrapper, _gym.vector.VectorWrapper
    _RecordsArguments = _gym.utils.RecordConstructorArgs

__all__ = ["log_episodes"]

_KEY = "rllog_episode"
_MAX_VIDEO_BYTES = 1024**3


def log_episodes(env: Any, logger: Logger, video_every: int | None = None) -> Any:
    """Wrap a single or vector environment, to log `episode/return` and `episode/length`.

    Their step is the total length of the episodes that the run has seen, less one. With
    `video_every=n`, episodes 0, n, 2n... are logged as `episode/video`; of a vector environment,
    those of the first.
    """
    if video_every is not None and not (isinstance(video_every, int) and video_every > 0):
        raise ValueError(f"video_every is {describe(video_every)}. Pass 1 or more, or None.")
    if video_every and env.render_mode != "rgb_array":
        raise ValueError('video_every needs an environment made with render_mode="rgb_array".')
    recorder = _Recorder(logger, video_every, env.metadata.get("render_fps"))
    return (_Vector if isinstance(env, _gym.vector.VectorEnv) else _Single)(env, recorder)


class _Recorder:
    def __init__(self, logger: Logger, video_every: int | None, fps: float | None) -> None:
        self._prefix = "episode/"
        while isinstance(logger, Prefixed):
            self._prefix, logger = logger._prefix + self._prefix, logger._logger
        if not isinstance(logger, RecordLogger):
            raise TypeError(f"log_episodes: got {logger!r}. Pass the run from set_adapter.")
        self._logger, self._every, self._fps = logger, video_every, fps
        self._episode = 0
        self.frames: list[Any] = []

    def __deepcopy__(self, memo: Any) -> "_Recorder":
        """An environment's spec is copied, and can make another environment."""
        fresh = copy.copy(self)
        fresh._episode, fresh.frames = 0, []
        return fresh

    def wants_frame(self) -> bool:
        if not (self._every and self._episode % self._every == 0 and self._logger._enabled()):
            return False
        if self.frames and (len(self.frames) + 1) * self.frames[0].nbytes > _MAX_VIDEO_BYTES:
            self._logger._notice("video", self._prefix + "video")("cut off at 1 GiB of frames")
            return False
        return True

    def log_ended(self, returns: Any, lengths: Any) -> None:
        """As one record, so that other workers can't get between an episode's two numbers."""
        if self._logger._enabled():
            names = [self._prefix + name for name in ("return", "length") for _ in returns]
            values, now = [float(value) for value in (*returns, *lengths)], time.time()
            durations = 2 * [int(length) for length in lengths]
            self._logger._submit(Scalars(names, values, durations, [now] * len(names), True))

    def end_video(self) -> None:
        frames, self.frames = self.frames, []
        self._episode += 1
        if frames:
            name, options = self._prefix + "video", {"fps": self._fps, "layout": "THWC"}
            notice = self._logger._notice("video", name)
            video = records.video(name, frames, None, time.time(), notice, options)
            video.step = self._prefix + "return"
            self._logger._submit(video)


class _Single(_Wrapper, _RecordsArguments):  # type: ignore[misc]
    def __init__(self, env: Any, recorder: _Recorder) -> None:
        _gym.utils.RecordConstructorArgs.__init__(self, recorder=recorder)
        super().__init__(env)
        self._recorder = copy.deepcopy(recorder)
        # Beside the chain of wrappers, so that it hides no statistics of the user's.
        self._counted = _gym.wrappers.RecordEpisodeStatistics(env, 1, _KEY)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        result = self._counted.reset(seed=seed, options=options)
        self._recorder.frames.clear()
        self._film()
        return result

    def step(self, action: Any) -> Any:
        result = self._counted.step(action)
        self._film()
        if ended := result[-1].pop(_KEY, None):
            self._recorder.log_ended([ended["r"]], [ended["l"]])
            self._recorder.end_video()
        return result

    def _film(self) -> None:
        if self._recorder.wants_frame():
            self._recorder.frames.append(np.array(self.env.render()))


class _Vector(_VectorWrapper):  # type: ignore[misc]
    """It counts for itself: Gymnasium's own wrapper zeroes every episode on a partial reset."""

    def __init__(self, env: Any, recorder: _Recorder) -> None:
        super().__init__(env)
        self._recorder = recorder
        modes = _gym.vector.AutoresetMode
        mode = modes(env.metadata.get("autoreset_mode", modes.NEXT_STEP))
        self._resets_at_once, self._resets_next = mode is modes.SAME_STEP, mode is modes.NEXT_STEP
        self._returns, self._lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, int)
        self._resetting = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        which = (options or {}).get("reset_mask", np.ones_like(self._resetting))
        result = self.env.reset(seed=seed, options=options)
        self._returns[which] = self._lengths[which] = self._resetting[which] = 0
        if which[0]:
            self._recorder.frames.clear()
            self._film()
        return result

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        rewards, terminated, truncated = (to_array(part, "") for part in result[1:4])
        ended = np.logical_or(terminated, truncated)
        self._returns += np.where(self._resetting, 0, rewards)
        self._lengths += ~self._resetting
        self._resetting = ended & self._resets_next
        if ended.any():
            self._recorder.log_ended(self._returns[ended], self._lengths[ended])
            self._returns[ended] = self._lengths[ended] = 0
        if not (ended[0] and self._resets_at_once):
            self._film()
        if ended[0]:
            self._recorder.end_video()
            if self._resets_at_once:  # What it shows now is the start of the next episode.
                self._film()
        return result

    def _film(self) -> None:
        if self._recorder.wants_frame():
            self._recorder.frames.append(np.array(self.env.render()[0]))
