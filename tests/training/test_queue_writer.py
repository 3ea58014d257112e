import queue
import threading

import pytest
from helpers import START_METHODS, WINDOWS, FourMethods, both_scalars, python, script

import rllog


@pytest.mark.parametrize("method", START_METHODS[:2])
def test_workers_that_exit_at_once_lose_nothing(method):
    source = f"""
        import multiprocessing, rllog
        def work(queue):
            for _ in range(250):
                queue.put({{"return": ([1.0], [2])}})
        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            queue = context.Queue()
            workers = [context.Process(target=work, args=(queue,)) for _ in range(4)]
            [worker.start() for worker in workers]
            rllog.QueueWriter(queue, rllog.set_adapter("tensorboard", "run"), workers).run()
    """
    python(script(source))
    assert both_scalars("logs/run") == {"return": [(step, 1) for step in range(1, 2000, 2)]}


def test_a_worker_killed_while_it_puts_does_not_hang_the_writer():
    source = """
        import multiprocessing, os, sys, time, rllog, rllog.training._queue_writer as module
        module._WEDGED_AFTER = 1
        def work(queue):
            queue.put({"a": ([1.0], None)})
            queue.put({"b": ([1.5] * 1_000_000, None)})
        def bytes_in(queue):
            import fcntl, termios
            count = fcntl.ioctl(queue._reader.fileno(), termios.FIONREAD, bytes(4))
            return int.from_bytes(count, sys.byteorder)
        if __name__ == "__main__":
            queue = multiprocessing.Queue()
            (worker := multiprocessing.Process(target=work, args=(queue,))).start()
            while queue.empty():
                time.sleep(0.01)
            while os.name == "posix" and bytes_in(queue) < 1000:  # The first message is shorter.
                time.sleep(0.01)
            worker.join(0 if os.name == "posix" else 2)
            worker.kill()
            rllog.QueueWriter(queue, rllog.set_adapter("tensorboard", "run"), [worker]).run()
    """
    stderr = python(script(source)).stderr
    # Windows takes a killed writer's message back whole, so there is no half to wait for.
    assert WINDOWS or "killed while it wrote to the queue" in stderr
    assert both_scalars("logs/run") == {"a": [(0, 1)]}


def test_stop_drains_and_malformed_messages_are_skipped(warned):
    messages, logger = queue.Queue(), FourMethods("run", "logs")
    writer = rllog.QueueWriter(messages, logger)
    thread = threading.Thread(target=writer.run)
    thread.start()
    good = {"a": ([1, 2], [10, 5])}
    for message in (good, "text", {"a": 1}, {"a": ([1], [1, 2])}, {"a": ([3], None)}):
        messages.put(message)
    writer.stop()
    thread.join()
    assert [call[2:] for call in logger.calls] == [(1, 9), (2, 14), (3, 15)]
    assert len(warned) == 4
    assert "skipped 3 malformed items" in warned[-1]


def test_a_message_that_can_not_be_read_ends_nothing():
    source = """
        import multiprocessing, rllog
        def refuse():
            raise ConnectionRefusedError  # As a dead worker's tensor does.
        class Orphan:
            def __reduce__(self):
                return refuse, ()
        def work(queue):
            for message in [Orphan(), *[{"a": ([1.0], None)}] * 3000]:
                queue.put(message)
        if __name__ == "__main__":
            queue = multiprocessing.Queue()
            (worker := multiprocessing.Process(target=work, args=(queue,))).start()
            rllog.QueueWriter(queue, rllog.set_adapter("tensorboard", "run"), [worker]).run()
            queue.close()
            rllog.QueueWriter(queue, rllog.current()).run()
    """
    assert "ConnectionRefusedError" in python(script(source)).stderr
    assert len(both_scalars("logs/run")["a"]) == 3000
