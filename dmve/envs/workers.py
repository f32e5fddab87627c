"""Environments that answer calls from this thread, another thread, or another process.

`send` starts a call and `receive` waits for its result, so several environments step at once.
"""

import contextlib
import functools
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle

from dmve.config.settings import Config
from dmve.config.settling import settle
from dmve.envs.environment import Description, Environment
from dmve.envs.faults import fault
from dmve.envs.simulator import Factory, SimulationError
from dmve.envs.spaces import Spaces
from dmve.errors import DmveError

SECONDS_TO_CLOSE = 2
RESUME = "Repeat the command to resume."


def _answerer(config: Config, make: Callable[[], Environment]) -> Callable[..., Any]:
    """A function from a call to its result or its error. The first call makes the environment."""
    environment = functools.cache(make)

    def answer(method: str, *arguments: Any) -> Any:
        try:
            if method != "close" or environment.cache_info().currsize:
                return getattr(environment(), method)(*arguments)
        except (DmveError, SimulationError) as error:
            return error
        except (Exception, SystemExit) as error:
            return fault(config.task, error)

    return answer


class Worker:
    """Runs the environment in the calling thread."""

    def __init__(self, config: Config, make: Callable[[], Environment]):
        self._answer = _answerer(config, make)

    def send(self, *call: Any) -> None:
        self._call = call

    def receive(self) -> Any:
        if isinstance(result := self._wait(), Exception):
            raise result
        return result

    def call(self, *call: Any) -> Any:
        self.send(*call)
        return self.receive()

    def close(self) -> None:
        self._answer("close")

    def join(self, seconds: float) -> None:
        """Wait this long for `close` to take effect."""

    def _wait(self) -> Any:
        return self._answer(*self._call)


def _hung(config: Config) -> DmveError:
    return DmveError(
        f"An environment worker of {config.task} hung for {config.env_timeout:g} seconds. {RESUME} "
        "If it is only slow, raise --env_timeout."
    )


class ThreadWorker(Worker):
    def __init__(self, config: Config, make: Callable[[], Environment]):
        super().__init__(config, make)
        self._config = config
        self._calls: queue.SimpleQueue = queue.SimpleQueue()
        self._results: queue.SimpleQueue = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def send(self, *call: Any) -> None:
        self._calls.put(call)

    def close(self) -> None:
        self._calls.put(None)

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _serve(self) -> None:
        for call in iter(self._calls.get, None):
            self._results.put(self._answer(*call))
        self._answer("close")

    def _wait(self) -> Any:
        try:
            return self._results.get(timeout=self._config.env_timeout)
        except queue.Empty:
            return _hung(self._config)


class ProcessWorker(Worker):
    """A fresh interpreter, which neither forks TensorFlow nor imports the user's main script."""

    def __init__(self, config: Config, make: Callable[[], Environment]):
        self._config = config
        self._connection, theirs = Pipe()
        code = f"from {__name__} import serve; serve({theirs.fileno()}, {os.getpid()})"
        self._process = subprocess.Popen(
            [sys.executable, "-c", code],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # Out of Ctrl-C's reach: the run saves before its workers end.
        )
        theirs.close()
        self.send(config, cloudpickle.dumps(make))

    def send(self, *call: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` reports it.
            self._connection.send(call)

    def close(self) -> None:
        self._connection.close()  # The worker then closes its environment and ends.

    def join(self, seconds: float) -> None:
        try:
            self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _wait(self) -> Any:
        try:
            if not self._connection.poll(self._config.env_timeout):
                return _hung(self._config)
            return self._connection.recv()
        except (EOFError, ConnectionError):
            task, status = self._config.task, self._process.wait()
            return DmveError(f"An environment worker of {task} died with status {status}. {RESUME}")


def serve(descriptor: int, parent: int) -> None:
    """A worker process's main function."""

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Schedulers signal every process of a job.
    threading.Thread(target=end_with_parent, daemon=True).start()
    connection = Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        config, make = connection.recv()
        answer = _answerer(config, lambda: pickle.loads(make)())
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(answer, "close")
            while True:
                connection.send(answer(*connection.recv()))


def describe(config: Config, factory: Factory | None = None) -> Spaces:
    with started(config, 1, factory) as (worker,):
        return worker.call("describe").spaces


def nameable(config: Config, factory: Factory | None = None) -> Config:
    """Settled as far as the run's name needs: a given `expl` counts by the kind of actions."""
    if config.expl == "auto" or config.logdir:
        return config
    is_asked = config.suite == "gym" and config.envs > 0
    discrete = describe(config, factory).actions.discrete if is_asked else False
    return settle(config, discrete or config.suite == "atari")


def opened(config: Config, workers: Sequence[Worker]) -> Description:
    """Make every environment now, so that none can fail to open in the middle of a run."""
    for worker in workers:
        worker.send("describe")
    description = workers[0].receive()
    for worker in workers[1:]:
        try:
            worker.receive()
        except DmveError as error:
            remedy = "If a process can hold only one, add --parallel process. "
            error.args = (
                f"Training needs {len(workers)} environments, one of them for tests, and only the "
                f"first opened. {remedy * (config.parallel != 'process')}{error}",
            )
            raise
    return description


@contextlib.contextmanager
def started(
    config: Config,
    count: int,
    factory: Factory | None = None,
    film_size: int = 0,
    saved: Spaces | None = None,
) -> Iterator[list[Worker]]:
    kind = {"none": Worker, "thread": ThreadWorker, "process": ProcessWorker}[config.parallel]
    make = functools.partial(Environment, config, factory, film_size, saved)
    workers: list[Worker] = []
    try:
        workers.extend(kind(config, make) for _ in range(count))
        yield workers
    finally:
        for worker in workers:
            worker.close()
        deadline = time.monotonic() + SECONDS_TO_CLOSE
        for worker in workers:
            worker.join(max(deadline - time.monotonic(), 0))
