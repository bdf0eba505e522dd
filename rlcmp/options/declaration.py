"""Declare the options of a task, method or config table, and check values against them.

A class's options are its constructor's parameters. `option` adds a description, bounds and
conditions to a dataclass field; the config reader and `rlcmp list` both work from these.
"""

import dataclasses
import functools
import inspect
import itertools
import operator
import re
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pydantic

from rlcmp.errors import InputError, located, match_name
from rlcmp.options.references import Custom
from rlcmp.options.search import LISTS, RANGES, Search
from rlcmp.options.toml_text import toml_value

REQUIRED: Any = dataclasses.MISSING
_BOUNDS = {"above": operator.gt, "at_least": operator.ge, "at_most": operator.le}
_FLOAT32_SIZES = (1.2e-38, 3.4e38)
_NOUNS = {int: "a whole number", float: "a number", bool: "true or false", str: "a string"}
_NOUNS |= {Path: "the path of a file", Custom: 'your own, as "file.py:Class"'}


@dataclass(frozen=True, eq=False)
class Depends:
    """A default that follows from an option declared earlier."""

    on: str
    cases: Mapping[Any, Any]
    otherwise: Any

    def given(self, value: Any) -> Any:
        return self.cases.get(value, self.otherwise)


@dataclass(frozen=True, eq=False)
class IfRange:
    """A default that follows from whether the first of `others` to have an effect is a range.

    If none has an effect, it is as for a range.
    """

    others: tuple[str, ...]
    then: Any
    otherwise: Any

    def given(self, values: Mapping[str, Any]) -> Any:
        first = next((values[name] for name in self.others if name in values), None)
        is_range = isinstance(first, Search) and first.kind in RANGES
        return self.then if is_range or first is None else self.otherwise


@dataclass(frozen=True, eq=False)
class Auto:
    """A default that each task works out: `rule(budget, values)`, from the run's other options."""

    rule: Callable[[Any, Mapping[str, Any]], Any]
    described: str


class AllBut(tuple):
    """In an option's `when`: every value except these."""

    def __contains__(self, value: object) -> bool:
        return not super().__contains__(value)


def option(
    default: Any, doc: str, *, when: Mapping[str, tuple[Any, ...]] | None = None, **bounds: float
) -> Any:
    """A dataclass field that users can set.

    Args:
        default: a value, a `Search` (tuned when left out), `REQUIRED`, or a `Depends`, `IfRange`
            or `Auto`.
        doc: one line for `rlcmp list`.
        when: the option has an effect only while these earlier options hold one of these values.
        **bounds: `above`, `at_least` and `at_most`, for numbers and lists of numbers.
    """
    return field(default=default, metadata={"doc": doc, "when": when or {}, "bounds": bounds})


def part[Part](cls: Callable[..., Part], **defaults: Any) -> Part:
    """A dataclass field that holds a part of a method, such as its `Criterion`.

    The part's options become the method's own, and `defaults` replaces some of their defaults.
    """
    return field(default=cls(**defaults), metadata={"is_part": True})


@dataclass(frozen=True)
class Option:
    """One constructor parameter, as users see it."""

    parameter: str
    annotation: Any
    default: Any
    doc: str = ""
    when: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    bounds: Mapping[str, float] = field(default_factory=dict)
    part: str | None = None
    """The field that holds the part whose option this is."""

    def __post_init__(self) -> None:
        if isinstance(self.default, Search) and self._kinds() in ((int,), (int, types.NoneType)):
            with located(f"the default of {self.parameter}"):
                object.__setattr__(self, "default", self.check_searchable(self.default))

    @property
    def takes_users_code(self) -> bool:
        return Custom in self._kinds()

    def applies(self, values: Mapping[str, Any]) -> bool:
        return all(values.get(name) in allowed for name, allowed in self.when.items())

    def default_given(self, values: Mapping[str, Any]) -> Any:
        if isinstance(self.default, Depends):
            return self.default.given(values.get(self.default.on))
        return self.default

    def expects(self) -> str:
        """What the option takes, in words."""
        limits = [f"{name.replace('_', ' ')} {end:,}" for name, end in self.bounds.items()]
        nouns = " or ".join(_noun(kind) for kind in self._kinds() if kind is not types.NoneType)
        return f"{nouns} ({', '.join(limits)})" if limits else nouns

    def check(self, value: Any) -> Any:
        """`value` as the option's type, or an `InputError` that says what would do."""
        kinds = self._kinds()
        words = [word for kind in kinds for word in _words(kind)]
        if words and isinstance(value, str) and str not in kinds:
            if all(_words(kind) or kind is Custom for kind in kinds):
                return match_name(value, words, "value")
            value = value.lower()
        problem = InputError(f"expected {self.expects()}, not {toml_value(value)}.{_hint(value)}")
        # pydantic's lax mode would read true as 1.
        if not {bool, Any} & set(kinds) and any(isinstance(x, bool) for x in _items(value)):
            raise problem
        try:
            [value] = _adapter(self.annotation).validate_python([value])
        except pydantic.ValidationError:
            raise problem from None
        numbers = [item for item in _items(value) if isinstance(item, int | float)]
        for number in (x for x in numbers if isinstance(x, float) and x):
            if not _FLOAT32_SIZES[0] <= abs(number) <= _FLOAT32_SIZES[1]:
                raise InputError(
                    f"{number:g} is too {'large' if abs(number) > 1 else 'small'} for float32, in "
                    "which runs compute. Give 0, or a size from 1.2e-38 to 3.4e38."
                )
        if not all(_BOUNDS[name](x, end) for name, end in self.bounds.items() for x in numbers):
            raise problem
        return value

    def check_searchable(self, value: Any) -> Any:
        """As `check`, but `{ kind = [...] }` becomes a `Search` whose every sample is valid."""
        if isinstance(value, Search):
            value = value.as_table()
        is_table = typing.get_origin(self.annotation) is dict or dataclasses.is_dataclass(
            self.annotation
        )
        if not isinstance(value, Mapping) or is_table:
            return self.check(value)
        if len(value) != 1:
            raise InputError("a search has exactly one key, as in { log_uniform = [0.001, 1] }.")
        [(kind, values)] = value.items()
        kind = match_name(kind, LISTS + RANGES, "kind of search")
        if not isinstance(values, list | tuple) or not values:
            raise InputError(f"{kind} takes a list that is not empty, not {toml_value(values)}.")
        if kind in RANGES:
            return self._check_range(kind, values)
        checked = [self.check(item) for item in values]
        if kind != "choice" and any(checked.count(item) > 1 for item in checked):
            raise InputError(f"{kind} lists a value twice. Remove the repeat.")
        return Search(kind, tuple(checked))

    def _check_range(self, kind: str, values: Any) -> Search:
        is_whole = not {float, Any} & set(self._kinds())
        if is_whole and (int not in self._kinds() or kind == "one_minus_log_uniform"):
            raise InputError(f"{kind} does not suit this option's values. Use grid or choice.")
        bounds = {} if kind == "uniform" else {"above": 0}
        with located(kind):
            ends = Option(kind, tuple[float, ...], None, bounds=bounds).check(values)
            if len(ends) != 2 or ends[0] >= ends[1]:
                raise InputError(f"expected [low, high] with low < high, not {toml_value(values)}.")
            search = Search(kind, ends)
            for end in search.extremes():
                self.check(end)
        return search.whole_numbers() if is_whole else search

    def _kinds(self) -> tuple[Any, ...]:
        is_union = typing.get_origin(self.annotation) in (typing.Union, types.UnionType)
        return typing.get_args(self.annotation) if is_union else (self.annotation,)


@functools.cache
def options_of(cls: type) -> dict[str, Option]:
    """A class's options in order of declaration, by config key (`lambda_` is `lambda`)."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    metadata: dict[str, Any] = {entry.name: entry.metadata for entry in fields}
    factories = {e.name: e.default_factory for e in fields if e.default_factory is not REQUIRED}
    options: dict[str, Option] = {}
    for name, parameter in inspect.signature(cls, eval_str=True).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
        default = REQUIRED if parameter.default is parameter.empty else parameter.default
        default = factories[name]() if name in factories else default  # type: ignore[operator]
        if dataclasses.is_dataclass(default) and metadata.get(name, {}).get("is_part"):
            for key, x in options_of(type(default)).items():  # type: ignore[arg-type]
                _add(
                    options,
                    key,
                    dataclasses.replace(x, default=getattr(default, x.parameter), part=name),
                )
            continue
        described = re.search(rf"^ +{name}: (.+)", inspect.getdoc(cls) or "", re.MULTILINE)
        details = {"doc": described[1] if described else ""} | dict(metadata.get(name, {}))
        known = {key: details[key] for key in ("doc", "when", "bounds") if key in details}
        _add(options, name.rstrip("_"), Option(name, annotation, default, **known))  # type: ignore[arg-type]
    if any(declared.part for declared in options.values()):
        _refuse_lost_defaults(cls, options)
    return options


def _add(options: dict[str, Option], key: str, declared: Option) -> None:
    if (taken := options.setdefault(key, declared)) is not declared:
        raise InputError(
            f"{key} is already an option, of the part `{taken.part or declared.part}`. Rename "
            f"yours, or declare that part again with rlcmp.part(..., {key}=...) for a new default."
        )


def _refuse_lost_defaults(cls: type, options: Mapping[str, Option]) -> None:
    """A subclass's attribute that is no dataclass field would silently change no option."""
    for owner, declared in itertools.product(cls.__mro__, options.values()):
        own, name = vars(owner), declared.parameter
        is_field = "__dataclass_fields__" in own and name in inspect.get_annotations(owner)
        if name in own and not is_field and dataclasses.is_dataclass(owner):
            raise InputError(
                f"{owner.__name__}.{name} would change no option. Put @dataclass(frozen=True, "
                "kw_only=True) above the class, and give the field a type."
            )


def takes_any_key(cls: type) -> bool:
    """Whether the constructor has `**keywords`, which it then checks itself."""
    return any(x.kind == x.VAR_KEYWORD for x in inspect.signature(cls).parameters.values())


@functools.cache
def _adapter(annotation: Any) -> pydantic.TypeAdapter:
    config = pydantic.ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
    # Inside a list, since pydantic takes no config for a bare dataclass.
    return pydantic.TypeAdapter(list[annotation], config=config)


def _words(kind: Any) -> tuple[str, ...]:
    words = typing.get_args(kind) if typing.get_origin(kind) is Literal else ()
    return tuple(word for word in words if isinstance(word, str))


def _noun(kind: Any) -> str:
    if typing.get_origin(kind) is Literal:
        return " or ".join(map(toml_value, typing.get_args(kind)))
    if typing.get_origin(kind) in (tuple, list):
        return f"a list, each item {_noun(typing.get_args(kind)[0])}"
    return _NOUNS.get(kind, "a value" if kind is Any else f"a {getattr(kind, '__name__', kind)}")


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _hint(value: Any) -> str:
    if isinstance(value, Mapping):
        return " Only a method's options can be searched; a task's can take { compare = [...] }."
    if isinstance(value, list):
        return " To try several values, write { grid = [...] } or { compare = [...] }."
    return ""
