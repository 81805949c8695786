"""Cold start and model-switch time, as a client of the gateway sees them."""

import itertools
import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._engines.adapter import HOST
from .._engines.settings import Engine
from .._errors import EngineError, HarnessError, check_choice, check_count
from .._files import PathLike
from .._measure.client import Client
from .._measure.driver import complete
from .._measure.summary import distribution
from .._server import Server
from .._workloads.spec import Prompt, Workload, request_for
from .._workloads.words import TAG_WORDS, words
from .app import running
from .config import Config, read_config


def measure_switch(config: PathLike, *, models: Sequence[str] = (), rounds: int = 3) -> dict[str, Any]:
    """Time to the first token with nothing loaded, with the model loaded, and with another model in its place."""
    check_count("rounds", rounds, optional=False)
    settings = read_config(config)
    started = {name: route.engine for name, route in settings.models.items() if isinstance(route.engine, Engine)}
    if not started:
        raise HarnessError(f"{config} has only upstream models, which the gateway neither starts nor switches")
    for name in models:
        check_choice("models", name, started)
    engines = {name: started[name] for name in models or started}
    chosen = {name: replace(settings.models[name], idle_timeout=0) for name in engines}
    private = replace(settings, models=chosen, host=HOST, port=0, api_key=secrets.token_hex(), max_loaded=1)
    return complete(_measure(private, engines, rounds))


async def _measure(config: Config, engines: dict[str, Engine], rounds: int) -> dict[str, Any]:
    names = list(config.models)
    pairs = [(before, after) for before, after in itertools.pairwise([*names, names[0]]) if before != after]
    cold: dict[str, list[float]] = {name: [] for name in names}
    warm: dict[str, list[float]] = {name: [] for name in names}
    switches: dict[tuple[str, str], list[float]] = {pair: [] for pair in pairs}
    patience = config.timeout + max(engine.start_timeout for engine in engines.values())

    async with running(config) as gateway:
        client = Client(Server(gateway.url, api_key=config.api_key), patience)

        async def first_token_ms(name: str) -> float:
            # New opening words each time, so that a warm engine is not also helped by its prefix cache.
            text = " ".join(words(secrets.token_hex(), TAG_WORDS)) + "\nWrite a story that begins with those words."
            route, body = request_for(Prompt(text, 4), Workload(), name)
            reply = await client.send(route, body)
            if reply.cause:
                raise EngineError(f"the request to {name} failed with {reply.cause}: {reply.error}")
            return (reply.times[0] - reply.sent) * 1000

        for _, name in itertools.product(range(rounds), names):
            await gateway.pool.unload_all()
            cold[name].append(await first_token_ms(name))
            warm[name].append(await first_token_ms(name))
            for pair in (pair for pair in pairs if pair[0] == name):
                switches[pair].append(await first_token_ms(pair[1]))

    return {
        "rounds": rounds,
        "models": {
            name: {
                "engine": engines[name].name,
                "cold_ttft_ms": distribution(cold[name]),
                "warm_ttft_ms": distribution(warm[name]),
            }
            for name in names
        },
        "switches": [{"from": a, "to": b, "ttft_ms": distribution(times)} for (a, b), times in switches.items()],
    }
