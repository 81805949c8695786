"""Where an index lives: the device that it was given, and its mirror on a GPU."""

import weakref
from typing import NamedTuple, Protocol

from .. import _cpu
from .backends import vendors
from .gpu import Gpu
from .interface import Place, Resident, Selection
from .mirror import Level, Mirror
from .names import AUTO, CPU, DeviceName
from .rewrites import Contents


class Whereabouts(NamedTuple):
    """All that the choice of a device depends on, of where some rows are."""

    home: DeviceName = AUTO  # what an index was given
    born_on: DeviceName | None = None  # the GPU that the caller's arrays were on
    mirrored_on: DeviceName | None = None  # the GPU that an index has moved to
    streams: bool = False  # it found no room there


class Mirrored(Protocol):
    """One state of an index."""

    def contents(self) -> Contents: ...

    def is_current(self) -> bool: ...

    def corpus(self) -> _cpu.Corpus: ...

    def fresh_corpus(self) -> _cpu.Corpus:
        """With the columns as they are now, and so also with the rows of later states."""


class Placement:
    """Where some rows are, and what it has cost that they are not on a GPU."""

    def __init__(self, whereabouts: Whereabouts) -> None:
        self.whereabouts = whereabouts
        # The seconds that a GPU would have saved so far. It is set up once that pays for the setting up, so no run of
        # calls takes more than about twice the best time in hindsight.
        self.missed = 0.0


class Residency(Placement):
    """Of an index."""

    def __init__(self, home: DeviceName) -> None:
        super().__init__(Whereabouts(home))
        self.mirror: Mirror | None = None

    def home_gpu(self) -> Gpu | None:
        """The one that it was given. Raises DeviceError."""
        kind, number = self.whereabouts.home
        return vendors[kind].device(number or 0) if kind in vendors else None

    def device(self) -> DeviceName:
        if self.whereabouts.home != AUTO:
            return self.whereabouts.home
        mirror = self.mirror
        return mirror.gpu.name if mirror and mirror.has_rows and not mirror.gpu.obstacle else CPU

    def describe(self) -> str:
        mirror = self.mirror
        if mirror is None or mirror.gpu.obstacle or not (mirror.has_rows or mirror.streams):
            return "on the host"
        if mirror.has_vectors:
            return f"on {mirror.gpu.name}"
        return f"on the host, {'with no room' if mirror.streams else 'with their sketch'} on {mirror.gpu.name}"

    def _may_stay_on(self, gpu: Gpu) -> bool:
        """An index stays where it was put. Other devices search it from the host, and keep nothing."""
        home = self.whereabouts.home
        if home == AUTO:
            return self.mirror is None or self.mirror.gpu is gpu or not self.mirror.has_rows
        return (home.kind, home.number or 0) == gpu.name

    def mirror_on(self, gpu: Gpu) -> Mirror:
        mirror = self.mirror
        if mirror is None or mirror.gpu is not gpu:
            mirror = self.mirror = Mirror(gpu, self._moved)
        return mirror

    def _moved(self, mirror: Mirror) -> None:
        if mirror is self.mirror:
            there = mirror.gpu.name if mirror.has_rows or mirror.streams else None
            self.whereabouts = self.whereabouts._replace(mirrored_on=there, streams=mirror.streams)

    def resident(self, gpu: Gpu, place: Place, selection: Selection, state: Mirrored) -> Resident:
        """Brings the mirror up to one state. A snapshot that it cannot serve along with newer states is streamed."""
        mirror, own, grouping = self.mirror, selection.own, selection.grouping
        if (
            mirror
            and (level := mirror.level)
            and level.state() is state
            and mirror.gpu is gpu
            and not (own or grouping)
        ):
            return tuple.__new__(Resident, (state.corpus(), level.rows, True, (), None, level.adopted))
        level, contents = None, state.contents()  # the level would keep a copy that is about to be replaced
        with gpu.budget.lock:
            mirror = self.mirror_on(gpu) if self._may_stay_on(gpu) else None
            if mirror is not None and (mirror.serves(contents) or state.is_current()):
                rows = mirror.synced(place, contents, state.fresh_corpus)
                if mirror.has_vectors:
                    mirror.level = Level(weakref.ref(state), rows, mirror.adopted)
            else:
                mirror, rows = Mirror(gpu, self._moved), None
            own_keys = [column and mirror.keys(place, contents, column) for column in own.columns] if own else ()
            group_keys = grouping and mirror.keys(place, contents, grouping.column)
            return Resident(state.corpus(), rows, mirror.has_vectors, own_keys, group_keys, mirror.adopted)
