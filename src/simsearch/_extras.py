"""Optional packages."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the imports of an optional package, so that its absence says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or extra).partition(".")[0]
        advice = f'In the project\'s folder, run: pip install ".[{extra}]"'
        raise ModuleNotFoundError(f"{purpose} needs the package {package!r}. {advice}", name=error.name) from None
