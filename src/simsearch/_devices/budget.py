"""One GPU's memory: the workspaces that calls take turns with, and what is left for indexes."""

import threading
import weakref
from typing import Any, Protocol

from .._errors import DeviceError
from .names import DeviceName
from .settings import settings

# Seconds. While a longer call has the main lane, shorter ones take the side lane, and run between its kernels.
_LONG_CALL = 5e-3
_SIDE_SCRATCH = 64 << 20


class Holder(Protocol):
    """What keeps memory on the GPU between calls."""

    @property
    def held(self) -> int: ...

    def release(self) -> None: ...


class Lane:
    """A workspace, and the lock that a call holds for as long as it uses it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.workspace: Any = None
        self.seconds = 0.0  # predicted, of the call that has it


class Budget:
    def __init__(self, module: Any, name: DeviceName) -> None:
        self._module, self._name = module, name
        self.main, self.side = Lane(), Lane()
        self.lock = threading.RLock()  # for changing what the holders hold; taken after a lane's
        self.holders: weakref.WeakSet[Holder] = weakref.WeakSet()
        self.warm = False
        self._default = 0
        self._configured = settings.gpu_memory
        settings.listeners.append(self._follow_settings)

    def _follow_settings(self) -> None:
        if settings.gpu_memory != self._configured:
            with self.side.lock, self.main.lock, self.lock:
                self._configured = settings.gpu_memory
                self.main.workspace = self.side.workspace = None
                for holder in list(self.holders):
                    holder.release()

    def abandon(self) -> None:
        """In a forked child, where the device is out of reach and the locks may be held for ever."""
        self.main.lock, self.side.lock, self.lock = threading.RLock(), threading.RLock(), threading.RLock()
        if self._follow_settings in settings.listeners:
            settings.listeners.remove(self._follow_settings)

    def total(self) -> int:
        if not self._configured and not self._default:
            self._default = self._module.free_memory(self._name.number) // 2
        return self._configured or self._default

    def scratch(self, lane: Lane) -> int:
        total = self.total()
        main = min(max(total // 16, 64 << 20), total // 2, 1 << 30)
        return main if lane is self.main else min(main, _SIDE_SCRATCH)

    def room(self) -> int:
        """The part that is free for indexes."""
        side = 0 if self.side.workspace is None else self.scratch(self.side)
        return self.total() - self.scratch(self.main) - side - sum(holder.held for holder in list(self.holders))

    def lane_for(self, seconds: float) -> Lane:
        if seconds < _LONG_CALL <= self.main.seconds:
            with self.lock:
                if self.side.workspace is not None or self.room() >= self.scratch(self.side):
                    return self.side
        return self.main

    def workspace(self, lane: Lane) -> Any:
        """Hold the lane's lock."""
        workspace = lane.workspace  # a finaliser may trim it at any moment
        if workspace is None:
            try:
                workspace = self._module.Workspace(self._name.number, self.scratch(lane), lane is self.side)
            except DeviceError as error:
                raise DeviceError(
                    f"{self._name} cannot run: {error}. This build has code for {self._module.ARCHITECTURES}; for "
                    f"another card, reinstall from source with SIMSEARCH_{self._name.kind.upper()}_ARCHS set"
                ) from None
            lane.workspace, self.warm = workspace, True
        return workspace

    def trim(self) -> None:
        """Gives the workspaces back if no index is left. A finaliser calls this, so it must not wait."""
        if self.lock.acquire(blocking=False):
            try:
                if not any(holder.held for holder in list(self.holders)):
                    self.main.workspace = self.side.workspace = None
            finally:
                self.lock.release()
