"""Videos and histograms."""

import io
from time import perf_counter

import numpy as np
from PIL import Image, ImageSequence

from .common import open_logger, peak_megabytes, stored_copies


def _cartpole_frames(count: int) -> np.ndarray:
    import gymnasium

    env, frames = gymnasium.make("CartPole-v1", render_mode="rgb_array"), []
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(count):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
        frames.append(env.render())
    return np.stack(frames)


def video(side: str, count: int) -> dict[str, float]:
    frames, logger = _cartpole_frames(count), open_logger(side)
    start = perf_counter()
    if side == "rllog":
        logger.log_video("rollout", frames, 0, fps=50)
    else:
        logger.add_video("rollout", frames.transpose(0, 3, 1, 2)[None], 0, fps=50)
    returned = perf_counter()
    logger.close()
    figures = {"s until on disk": perf_counter() - start, "s in the call": returned - start}
    gif = Image.open(io.BytesIO(stored_copies()[-1].media()[0].read_bytes()))
    # tensorboardX merges equal neighbours into one longer frame.
    milliseconds = sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif))
    assert abs(milliseconds - 20 * count) <= 20
    return figures


def histogram(side: str, count: int) -> dict[str, float]:
    data = np.random.default_rng(0).normal(size=(count, 1_000_000)).astype(np.float32)
    logger = open_logger(side)
    log = logger.log_histogram if side == "rllog" else logger.add_histogram
    start = perf_counter()
    for step, values in enumerate(data):
        log("weights", values, step)
    logger.close()
    seconds = perf_counter() - start
    for run in stored_copies():
        assert [sum(one.counts) for one in run.histograms()] == [1_000_000] * count
    return {"ms": seconds / count * 1000}


def flood(side: str, count: int) -> dict[str, float]:
    frames = _cartpole_frames(100)
    with open_logger(side) as logger:
        for _ in range(count):
            logger.log_video("rollout", frames)
    figures = {"MB": peak_megabytes()}
    assert [len(run.media()) for run in stored_copies()] == [count, count]
    return figures
