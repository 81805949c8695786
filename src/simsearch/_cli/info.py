"""simsearch info"""

import argparse

from .. import __version__, _cpu
from .._devices.backends import Vendor, vendors
from .._devices.cpu import cpu
from .._devices.interface import Device
from .._devices.settings import settings
from .._errors import DeviceError
from .._planning import routes
from .describe import describe_file
from .files import add_reading_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", nargs="?", help="vectors or a saved index; default: this machine")
    add_reading_options(parser)


def _kernels_of(device: Device) -> list[str]:
    table = device.kernels(thorough=True).values()
    return [
        f"kernels: {', '.join(kernel.name for kernel in table if not kernel.obstacle)}",
        *(f"no {kernel.name}: {kernel.obstacle}" for kernel in table if kernel.obstacle),
    ]


def _describe(backend: Vendor) -> list[str]:
    if backend.obstacle():
        return [f"not available: {backend.obstacle()}"]
    module = backend.module()
    lines = [f"built for {module.ARCHITECTURES}"]
    for number in range(backend.count()):
        try:
            name, major, minor, *_ = module.describe(number)
            free = module.free_memory(number)
            lines.append(f"{backend.name}:{number} is {name} ({major}.{minor}), with {free / 1e9:.1f} GB free")
            lines += _kernels_of(backend.device(number))
        except DeviceError as error:
            lines.append(f"not available: {error}")
    return lines


def _describe_machine() -> dict[str, list[str]]:
    return {
        "version": [__version__],
        "profile": [routes.profile().name],
        "cpu": [
            f"{settings.threads_for()} threads; instruction sets: {', '.join(_cpu.instruction_sets()) or 'baseline'}",
            *_kernels_of(cpu),
        ],
        **{vendor: _describe(backend) for vendor, backend in vendors.items()},
    }


def run(arguments: argparse.Namespace) -> int:
    sections = _describe_machine() if arguments.file is None else describe_file(arguments)
    for title, lines in sections.items():
        for i, line in enumerate(lines):
            print(f"{'' if i else title:<9}{line}")
    return 0
