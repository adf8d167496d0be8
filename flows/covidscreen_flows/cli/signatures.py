"""Turn an options model into a command's parameters, so that each option is defined once."""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from cyclopts import Group, Parameter, Token
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from covidscreen.errors import InputError
from covidscreen_flows.forms import SECTIONS, section_of
from covidscreen_flows.problems import describe_problems

_GROUPS = {name: Group(name, sort_key=rank) for rank, name in enumerate(SECTIONS)}


def takes(model: type[BaseModel], command: Callable[..., int]) -> Callable[..., int]:
    """`command(options, ...)`, with its first parameter spread into one for each field."""
    _, *own = inspect.signature(command).parameters.values()
    fields = [_parameter(name, field) for name, field in model.model_fields.items()]
    parameters = sorted([*fields, *own], key=lambda one: (one.kind, one.default is not one.empty))
    signature = inspect.Signature(parameters)

    def spread(*positional: Any, **named: Any) -> int:
        given = signature.bind(*positional, **named).arguments
        values = {name: given.pop(name) for name in model.model_fields if name in given}
        try:
            options = model(**values)
        except ValidationError as error:
            raise InputError(describe_problems(error, _flag)) from None
        leading = [given.pop(one.name) for one in own if one.kind is one.POSITIONAL_ONLY]
        return command(options, *leading, **given)

    spread.__signature__ = signature  # type: ignore[attr-defined]
    spread.__annotations__ = {one.name: one.annotation for one in parameters}
    spread.__doc__ = command.__doc__
    return spread


def _flag(place: tuple[int | str, ...]) -> str:
    return "ARCHIVE" if place[0] == "archive" else f"--{place[0]}".replace("_", "-")


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    positional = name == "archive" and field.is_required()
    default = field.get_default(call_default_factory=True)
    settings = Parameter(
        help=field.description,
        group=None if positional else _GROUPS[section_of(name)],
        show_default=not field.default_factory and default is not None and default is not False,
        converter=_as_typed if field.annotation == str | None else None,
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.POSITIONAL_ONLY if positional else inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if field.is_required() else default,
        annotation=Annotated[field.annotation, settings],
    )


def _as_typed(kind: Any, tokens: Sequence[Token]) -> str:
    """Cyclopts would read a column or a model named "none" as no value."""
    return tokens[-1].value


Json = Annotated[
    bool, Parameter(group=_GROUPS["Options"], show_default=False, help="Print one JSON object.")
]
