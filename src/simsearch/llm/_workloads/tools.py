"""Requests that should end in a tool call, and the check of that call against its schema."""

import json
import random
from typing import Any

from .._errors import HarnessError
from .spec import Prompt

_CITIES = ["Lisbon", "Nairobi", "Osaka", "Quito", "Oslo", "Perth", "Toronto", "Hanoi"]
_CURRENCIES = ["EUR", "USD", "JPY", "KES", "NOK", "CAD"]


def _tool(name: str, description: str, **properties: dict[str, Any]) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


_TOOLS = [
    _tool(
        "get_forecast",
        "The weather forecast for a city.",
        city={"type": "string"},
        days={"type": "integer", "minimum": 1, "maximum": 14},
    ),
    _tool(
        "convert_money",
        "Converts an amount between currencies.",
        amount={"type": "number"},
        source={"type": "string", "enum": _CURRENCIES},
        target={"type": "string", "enum": _CURRENCIES},
    ),
    _tool(
        "plan_route",
        "Plans a trip through cities, in order.",
        stops={"type": "array", "items": {"type": "string"}, "minItems": 2},
    ),
]


def tool_prompts(count: int, seed: int) -> list[Prompt]:
    """Their output lengths are the workload's to set."""
    rng = random.Random(seed)
    prompts = []
    for number in range(count):
        cities, money = rng.sample(_CITIES, 3), rng.sample(_CURRENCIES, 2)
        questions = {
            "get_forecast": f"What will the weather be in {cities[0]} over the next {rng.randint(2, 14)} days?",
            "convert_money": f"How much is {rng.randint(5, 9000)} {money[0]} in {money[1]}?",
            "plan_route": f"Plan a trip from {cities[0]} through {cities[1]} to {cities[2]}.",
        }
        name = list(questions)[number % len(questions)]
        messages = [
            {"role": "system", "content": "Answer by calling one of the tools."},
            {"role": "user", "content": questions[name]},
        ]
        prompts.append(Prompt(messages, 0, tools=_TOOLS, expect_tool=name))
    return prompts


def check_tools(tools: Any, expected: Any) -> None:
    """Checks a user's tool definitions, so that a mistake in them is not blamed on the model."""
    import jsonschema

    try:
        schemas = _schemas(tools)
    except (TypeError, KeyError, AttributeError):
        raise HarnessError('"tools" must be a list of {"type": "function", "function": {"name", …}}') from None
    for name, schema in schemas.items():
        try:
            _draft(schema).check_schema(schema)
        except jsonschema.SchemaError as error:
            raise HarnessError(f"the parameters of the tool {name} are not a JSON Schema: {error.message}") from None
    if expected is not None and expected not in list(schemas):
        raise HarnessError(f'"expect_tool" is {expected!r}, which is not among the tools')


def judge(prompt: Prompt, calls: list[tuple[str, str]]) -> str:
    """The first thing wrong with the calls (each a name and its arguments as JSON text), or else "valid"."""
    import referencing.exceptions

    if not calls:
        return "no_call"
    schemas = _schemas(prompt.tools)
    for name, arguments in calls:
        if name not in schemas:
            return "unknown_tool"
        try:
            parsed = json.loads(arguments or "{}", parse_constant=int)  # int refuses NaN and Infinity, as JSON does
        except (ValueError, RecursionError):
            return "bad_json"
        # An empty registry, so that a $ref is never fetched.
        validator = _draft(schemas[name])(schemas[name], registry=referencing.Registry())
        try:
            if not validator.is_valid(parsed):
                return "schema_mismatch"
        except referencing.exceptions.Unresolvable:
            return "unresolved_schema"
    if prompt.expect_tool and all(name != prompt.expect_tool for name, _ in calls):
        return "wrong_tool"
    return "valid"


def _schemas(tools: Any) -> dict[str, Any]:
    return {tool["function"]["name"]: tool["function"].get("parameters") or {} for tool in tools}


def _draft(schema: Any) -> Any:
    """The validator for the draft that a schema names, or else for the latest."""
    from jsonschema.validators import Draft202012Validator, validator_for

    named = isinstance(schema, dict) and isinstance(schema.get("$schema"), str)
    return validator_for(schema, default=Draft202012Validator) if named else Draft202012Validator
