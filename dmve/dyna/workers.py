"""Runs jobs on threads, behind a progress bar."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from tqdm import tqdm

Result = TypeVar("Result")


class Workers(NamedTuple):
    threads: int

    def run(self, jobs: Sequence[Callable[[], Result]], title: str) -> list[Result]:
        """Results are in the jobs' order. An interruption cancels the jobs not yet started."""
        if not jobs:
            return []
        pool = ThreadPoolExecutor(self.threads)
        try:
            results = pool.map(lambda job: job(), jobs)
            return list(tqdm(results, title, len(jobs), unit="run", mininterval=1, smoothing=0))
        finally:
            pool.shutdown(cancel_futures=True)
