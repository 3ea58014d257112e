"""Against the Visdom server that the tests use."""

import socket
import subprocess
from pathlib import Path
from time import perf_counter

from servers import Visdom

import rllog

from .common import check_scalars

# The client is installed only in the server's environment.
CLIENT = """
import sys, time, visdom
client = visdom.Visdom("http://127.0.0.1", port=int(sys.argv[1]), use_incoming_socket=False)
start = time.perf_counter()
for step in range(int(sys.argv[2])):
    client.line([step / 7], [step], win="a", name="run", update="append", opts={"title": "a"})
print(time.perf_counter() - start)
"""


def points(side: str, count: int) -> dict[str, float]:
    with Visdom(Path("server").absolute()).start() as server:
        if side == "client":
            command = [server.python, "-I", "-c", CLIENT, str(server.port), str(count)]
            seconds = float(subprocess.check_output(command).splitlines()[-1])
        else:
            unthinned = {} if side == "rllog" else {"max_points": count}
            run = rllog.set_adapter("visdom", "run", **unthinned, **server.options())
            start = perf_counter()
            for step in range(count):
                run.log_scalar("a", step / 7, step)
            run.close()
            seconds = perf_counter() - start
            check_scalars(count)
        steps = [step for step, _ in server.traces("a")["run"]]
        assert steps == sorted({0, *steps, count - 1})
        assert side == "rllog" or len(steps) == count
    return {"s": seconds}


def mute(side: str, count: int) -> dict[str, float]:
    with socket.create_server(("127.0.0.1", 0)) as server:
        options = {"host": "127.0.0.1", "port": server.getsockname()[1]}
        run = rllog.set_adapter(
            {"tensorboard": {}, **({"visdom": options} if side == "mute" else {})}, "run"
        )
        start = perf_counter()
        for step in range(count):
            run.log_scalar("a", step / 7, step)
        logged = perf_counter()
        run.close()
    figures = {"ms in the calls": (logged - start) * 1000, "s in close": perf_counter() - logged}
    check_scalars(count)
    return figures
