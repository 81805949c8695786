"""The actors of one index, and replacing those that die."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from ._shard import Shard, Summary
from ._sources import Source

_ATTEMPTS = 4


def _get(references: list[Any]) -> list[Any]:
    """Raises a shard's own exception as Index would have, and leaves a RayError for a failure of the cluster."""
    results, errors = [], []
    for reference in references:  # every one, since Ray logs each error that nobody has fetched
        try:
            results.append(ray.get(reference))
        except RayError as error:
            errors.append(error.cause if isinstance(error, RayTaskError) else error)
    if errors:
        raise errors[0]
    return results


class Workers:
    """The driver does the replacing. Ray's own restarts skip an actor that was killed on purpose, and would not check
    that its source still holds the same rows."""

    def __init__(
        self,
        sources: list[Source],
        share_out: Callable[[list[Summary]], list[Any]],
        settings: tuple[Any, ...],
        options: dict[str, Any],
        wait: float,
    ) -> None:
        """share_out: is called once, with what all the shards have read, for what each then loads with."""
        self._sources, self._settings, self._wait = sources, settings, wait
        self._factory = ray.remote(Shard).options(**options)
        self._repairing = threading.Lock()
        self._closed = False
        self.actors: list[Any] = [None] * len(sources)
        self.summaries: list[Summary] = []
        self._shares: list[Any] = []
        self._share_out: Callable[[list[Summary]], list[Any]] | None = share_out
        self.run(lambda actors: [])

    def _start(self, numbers: list[int]) -> None:
        """An actor joins `actors` only once it holds the right rows."""
        started = [self._factory.remote(self._sources[number], *self._settings) for number in numbers]
        try:
            ray.get([actor.ping.remote() for actor in started], timeout=self._wait)
            summaries = _get([actor.read.remote() for actor in started])
            if self._share_out:  # the first start, which is of all. It is let go, and the caller's columns with it.
                self.summaries, self._shares, self._share_out = summaries, self._share_out(summaries), None
            for number, summary in zip(numbers, summaries, strict=True):
                if summary != self.summaries[number]:
                    files = ", ".join(getattr(part, "path", "an array") for part in self._sources[number])
                    raise RuntimeError(f"shard {number} cannot be restored, since its source has changed: {files}")
            _get([actor.load.remote(self._shares[number]) for number, actor in zip(numbers, started, strict=True)])
        except BaseException as error:
            for actor in started:
                ray.kill(actor)
            if isinstance(error, GetTimeoutError):
                raise TimeoutError(
                    f"Ray found no place for a shard in {self._wait:g} s; it has {ray.available_resources()} free. "
                    "Close what holds its GPUs, or raise start_timeout"
                ) from None
            raise
        for number, actor in zip(numbers, started, strict=True):
            self.actors[number] = actor

    def _ready(self) -> list[Any]:
        with self._repairing:
            if self._closed:
                raise ValueError("the index is closed")
            if not ray.is_initialized():
                raise RuntimeError("Ray has been shut down, and this index's workers with it")
            if missing := [number for number, actor in enumerate(self.actors) if actor is None]:
                self._start(missing)
            return list(self.actors)

    def _drop_the_dead(self) -> None:
        with self._repairing:
            for number, actor in enumerate(self.actors):
                try:
                    if actor is not None:
                        ray.get(actor.ping.remote())
                except RayError:
                    ray.kill(actor)  # it may be only out of reach, and still hold a GPU
                    self.actors[number] = None

    def run(self, calls: Callable[[list[Any]], list[Any]]) -> list[Any]:
        """The results of all the calls that `calls` makes of the actors, or an exception."""
        for _ in range(_ATTEMPTS):
            try:
                return _get(calls(self._ready()))
            except RayError as error:
                failure = error
                self._drop_the_dead()
        raise RuntimeError(f"a shard's worker failed {_ATTEMPTS} times in a row: {failure}") from failure

    def close(self) -> None:
        with self._repairing:
            self._closed = True
            actors, self.actors, self._sources, self._shares = self.actors, [], [], []
        if ray.is_initialized():  # or else ray.kill would start Ray
            for actor in filter(None, actors):
                with contextlib.suppress(RayError):
                    ray.kill(actor)
