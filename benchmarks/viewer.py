"""`rllog view` beside TensorBoard: the CPU time until a large sweep's first screen is drawn."""

import itertools
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from servers import free_port
from view.browsers import View, chromium

import rllog

_SCREEN = {"width": 1440, "height": 800}
_POINTS, _SPIKE = 20_000, 1000.0
_TASKS, _ALGORITHMS = ("Ant", "Hopper", "Humanoid", "Walker"), ("dqn", "ppo", "sac", "td3", "trpo")
_SPIKY = "losses/grad_norm"
_IDLE_SHARE, _IDLE_SECONDS = 0.05, 20
_PATIENCE_MS = 1_800_000
# Resolves once each chart in view has been drawn with the answer to the latest question.
_DRAWN = """() => new Promise((resolve) => {
  const isInView = (one) => one.getBoundingClientRect().top < innerHeight;
  const look = () => {
    const charts = [...document.querySelectorAll(".chart")].filter(isInView);
    const drawn = charts.filter((one) => one.matches("[aria-busy=false] .drawn"));
    if (charts.length && drawn.length === charts.length) {
      requestAnimationFrame(() => requestAnimationFrame(() => resolve(charts.length)));
    } else setTimeout(look, 40);
  };
  setTimeout(look, 40);
})"""


def first_screen(side: str, runs: int) -> dict[str, float]:
    spikes = write_sweep(Path("sweep"), runs // 10 if side.endswith("a tenth") else runs)
    if side == "TensorBoard":
        return measure_tensorboard("sweep")
    if side != "rllog, first time":
        rllog.read_runs("sweep")  # Fills the cache.
    return measure_rllog("sweep", spikes)


def write_sweep(folder: Path, runs: int, points: int = _POINTS) -> dict[str, int]:
    """Ten metrics a run. Returns the step of each run's one spike."""
    spikes, done = {}, np.linspace(0, 1, points)
    settings = itertools.product(range(runs), _TASKS, _ALGORITHMS)
    for number, (seed, task, algorithm) in enumerate(itertools.islice(settings, runs)):
        random = np.random.default_rng(number)
        noise, lengths = random.normal(size=(9, points)), random.integers(10, 91, points)
        skill = 1 - np.exp(-done * (1 + _ALGORITHMS.index(algorithm)) * random.uniform(0.7, 1.3))
        by_episode = {
            "charts/episodic_return": 4000 * skill + 300 * noise[0],
            "charts/episodic_length": lengths,
        }
        by_update = {
            "charts/SPS": (3000 + 100 * noise[1]).round(),
            "charts/learning_rate": 3e-4 * (1 - done),
            **{f"losses/term_{i}": np.exp(0.3 * noise[i] - 3 * done) for i in range(2, 7)},
            _SPIKY: np.exp(0.2 * noise[7]),
        }
        name, steps = f"{task}/{algorithm}/{seed}", 50 * np.arange(1, points + 1)
        place = random.integers(points // 10, points - points // 10)
        by_update[_SPIKY][place], spikes[name] = _SPIKE, int(steps[place])
        with rllog.set_adapter("tensorboard", name, log_dir=folder) as run:
            run.log_hparams({"algo": algorithm, "env": task, "seed": seed})
            for part in np.array_split(np.arange(points), max(1, points // 1000)):
                for metrics, at in (by_episode, lengths.cumsum()), (by_update, steps):
                    run.log_metrics({k: v[part].astype("f4") for k, v in metrics.items()}, at[part])
    return spikes


def measure_rllog(folder: str, spikes: dict[str, int]) -> dict[str, float]:
    with chromium() as browser:
        page, chrome = _blank_page(browser)
        before = _seconds(chrome)
        with View(folder) as view:
            server = psutil.Process(view.process.pid)
            page.goto(view.url)
            charts = page.evaluate(_DRAWN)
            _until_idle(chrome)
            figures = _figures(_seconds(server), _seconds(chrome) - before, charts)
            figures["s to smooth"] = _timed_change(page, "Smoothing", "5%")
            figures["s to regroup"] = _timed_change(page, "Group by", "env")
            for metric in view.ask("sweep")["metrics"]:
                view.ask("curves", metric=metric["name"])
            lines = view.ask("curves", metric=_SPIKY)["lines"]
            marks = [(mark["run"], mark["step"]) for line in lines for mark in line["marks"]]
            assert sorted(marks) == sorted(spikes.items())
            busy = _seconds(server)
            time.sleep(_IDLE_SECONDS)
            figures["% of a core idle"] = 100 * (_seconds(server) - busy) / _IDLE_SECONDS
            peak = Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
            return figures | {"MB at most": int(peak) / 1024}


def measure_tensorboard(folder: str) -> dict[str, float]:
    """The page is opened only once all is loaded, so that it draws nothing twice."""
    port = free_port()
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", folder, "--port", str(port)]
    with chromium() as browser, subprocess.Popen([*command, "--host", "127.0.0.1"]) as process:
        try:
            server = psutil.Process(process.pid)
            page, chrome = _blank_page(browser)
            _until_idle(server, 3)
            before = _seconds(chrome)
            page.goto(f"http://127.0.0.1:{port}/#timeseries")
            page.locator("line-chart").first.wait_for()
            page.locator("scalar-card mat-spinner").first.wait_for(state="detached")
            _until_idle(chrome)
            charts = page.locator("line-chart").count()
            figures = _figures(_seconds(server), _seconds(chrome) - before, charts)
            page.screenshot(path="tensorboard.png")
            return figures
        finally:
            process.terminate()


def _blank_page(browser: Any) -> tuple[Any, psutil.Process]:
    """A new tab and the browser's process, once starting them has had its cost."""
    page = browser.new_page(viewport=_SCREEN)
    page.set_default_timeout(_PATIENCE_MS)
    chrome = next(one for one in psutil.Process().children(recursive=True) if "chrom" in one.name())
    _until_idle(chrome)
    return page, chrome


def _figures(server: float, browser: float, charts: int) -> dict[str, float]:
    return {"s": server + browser, "s server": server, "s browser": browser, "charts": charts}


def _timed_change(page: Any, menu: str, value: str) -> float:
    """The wall time until all charts in view show a new choice."""
    page.get_by_label(menu, exact=True).evaluate(
        """(menu, value) => {
          menu.value = value;
          window.changedAt = performance.now();
          menu.dispatchEvent(new Event("change"));
        }""",
        value,
    )
    page.evaluate(_DRAWN)
    return page.evaluate("(performance.now() - changedAt) / 1000")


def _seconds(process: psutil.Process) -> float:
    """The CPU time of a process and all below it."""
    return sum(sum(one.cpu_times()[:4]) for one in (process, *process.children(recursive=True)))


def _until_idle(process: psutil.Process, seconds: float = 1) -> None:
    before = -np.inf
    while (now := _seconds(process)) - before > _IDLE_SHARE * seconds:
        before = now
        time.sleep(seconds)
