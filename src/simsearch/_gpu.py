"""One GPU: its memory budget, and the workspace that calls take turns with."""

import threading
import weakref
from typing import TYPE_CHECKING, Any

from ._errors import DeviceError
from ._inputs.arrays import DeviceArray, Vectors
from ._settings import settings

if TYPE_CHECKING:
    from ._mirror import Mirror


class Gpu:
    def __init__(self, module: Any, vendor: str, number: int) -> None:
        self.module = module
        self.vendor = vendor
        self.number = number
        self.name = f"{vendor}:{number}" if number else vendor
        self.lock = threading.RLock()
        self.mirrors: weakref.WeakSet[Mirror] = weakref.WeakSet()
        self.warm = False
        self._default_budget = 0
        self._configured = settings.gpu_memory
        self._workspace: Any = None
        settings.listeners.append(self._follow_settings)

    def _follow_settings(self) -> None:
        if settings.gpu_memory != self._configured:
            with self.lock:
                self._configured = settings.gpu_memory
                self._workspace = None
                for mirror in list(self.mirrors):
                    mirror.release()

    def abandon(self) -> None:
        """In a forked child, where the device is out of reach and the lock may be held for ever."""
        self.lock = threading.RLock()
        if self._follow_settings in settings.listeners:
            settings.listeners.remove(self._follow_settings)

    def budget(self) -> int:
        if self._configured:
            return self._configured
        if not self._default_budget:
            self._default_budget = self.module.free_memory(self.number) // 2
        return self._default_budget

    def scratch(self) -> int:
        """The part of the budget that is kept for searching."""
        budget = self.budget()
        return min(max(budget // 16, 64 << 20), budget // 2, 1 << 30)

    def room(self) -> int:
        """The part that is free for indexes."""
        return self.budget() - self.scratch() - sum(mirror.held for mirror in self.mirrors)

    def place(self, threads: int, *arrays: Vectors | None) -> tuple[Any, int | None, int]:
        """Where a call runs, for the module. It goes on the stream of the first device array. Hold the lock."""
        workspace = self._workspace  # a finaliser may trim it at any moment
        if workspace is None:
            try:
                workspace = self._workspace = self.module.Workspace(self.number, self.scratch())
            except DeviceError as error:
                raise DeviceError(
                    f"{self.name} cannot run: {error}. This build has code for {self.module.ARCHITECTURES}; for "
                    f"another card, reinstall from source with SIMSEARCH_{self.vendor.upper()}_ARCHS set"
                ) from None
            self.warm = True
        library, stream = None, None
        for array in arrays:
            if isinstance(array, DeviceArray) and array.library is not library:
                if library is None:
                    library, stream = array.library, array.library.stream(self.number)
                elif array.library.stream(self.number) != stream:
                    array.library.wait(self.number)
        return workspace, stream, threads

    def trim(self) -> None:
        """Gives the workspace back if no index is left. A finaliser calls this, so it must not wait."""
        if self.lock.acquire(blocking=False):
            if not any(mirror.held for mirror in self.mirrors):
                self._workspace = None
            self.lock.release()

    def holds(self, array: Vectors) -> bool:
        return isinstance(array, DeviceArray) and array.device == (self.vendor, self.number)
