"""The text of `rlcmp list`."""

import inspect
import textwrap

from rlcmp.config import catalog
from rlcmp.config.settings import Evaluation, Settings, Tuning, Verdict
from rlcmp.config.source import shipped_configs
from rlcmp.errors import match_name
from rlcmp.options.declaration import REQUIRED, AllBut, Auto, Depends, IfRange, Option, options_of
from rlcmp.options.toml_text import toml_value

_WIDTH = 100


def describe(name: str | None = None) -> str:
    """Every task, method and setting with its options and defaults, or only the one `name`d."""
    sections = {
        "settings": _class("settings", Settings),
        "evaluation": _class("evaluation", Evaluation),
        "tuning": _class("tuning", Tuning),
        "verdict": _class("verdict", Verdict),
    }
    for kind, known in (("task", catalog.TASKS), ("method", catalog.METHODS)):
        sections |= {key: _class(f"{kind} {key}", catalog.find(kind, key).target) for key in known}
    sections["configs"] = _configs()
    return (
        "\n\n".join(sections.values())
        if name is None
        else sections[match_name(name, sections, "name")]
    )


def _class(title: str, cls: type) -> str:
    lines = [_wrap(f"{title}: {_summary(inspect.getdoc(cls) or '')}", 0)]
    for key, declared in options_of(cls).items():
        conditions = [
            f" {'Not' if isinstance(values, AllBut) else 'Only'} if {other} is "
            f"{' or '.join(map(_value, values))}."
            for other, values in declared.when.items()
        ]
        lines.append(_wrap(f"{key}{_default(declared)}", 2))
        lines.append(_wrap(f"{declared.doc} Takes {declared.expects()}.{''.join(conditions)}", 6))
    return "\n".join(lines)


def _default(declared: Option) -> str:
    default = declared.default
    if default is REQUIRED:
        return " (required)"
    if isinstance(default, IfRange):
        others = ", or else ".join(default.others)
        return (
            f" = {_value(default.then)} if {others}, is a range, else {_value(default.otherwise)}"
        )
    if not isinstance(default, Depends):
        return " (unset)" if default is None else f" = {_value(default)}"
    cases = [f"{_value(x)} if {default.on} is {toml_value(k)}" for k, x in default.cases.items()]
    return f" = {', '.join(cases)}, else {_value(default.otherwise)}"


def _value(value: object) -> str:
    if isinstance(value, Auto):
        return value.described
    return "unset" if value is None else toml_value(value)


def _configs() -> str:
    lines = ["configs: shipped with rlcmp, and run by name."]
    for name, path in shipped_configs().items():
        title = path.read_text(encoding="utf-8").splitlines()[0].lstrip("# ")
        lines += [f"  {name}", _wrap(title, 6)]
    return "\n".join(lines)


def _summary(docstring: str) -> str:
    return " ".join(docstring.split("\n\n")[0].split())


def _wrap(text: str, indent: int) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=" " * indent, subsequent_indent=" " * 6)
