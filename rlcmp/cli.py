"""The `rlcmp` command, and the only place in the package that defines flags."""

import dataclasses
import gc
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from absl import flags

import rlcmp
from rlcmp.errors import InputError, Interrupted, StorageError, match_name, silence, tell

USAGE = """\
rlcmp finds out which reinforcement learning method is better on a task.

  rlcmp run CONFIG [--out DIR] [--set key=value]...  train, evaluate, compare; repeat it to resume
  rlcmp run CONFIG --dry_run                         check it; print runs, steps and memory
  rlcmp evaluate DIR [--set evaluation.steps=N]...   restore checkpoints, score greedy policies
  rlcmp report DIR                                   redo report.html, tables and figures
  rlcmp report SCORES.csv [--set verdict.margin=X]   the same for scores from any other tool
  rlcmp solve CONFIG                                 the exact optimum of each task that has one
  rlcmp list [NAME]                                  tasks, methods, their options; shipped configs

CONFIG is a TOML file or the name of a shipped config: try `rlcmp run quickstart`.
Exit status: 0 done, 2 bad input, 1 anything else.
"""


def define_flags() -> flags.FlagValues:
    """A registry of our own: absl's global one would clash with notebooks and test runners."""
    values = flags.FlagValues()
    flags.DEFINE_string("out", None, "Results folder (default runs/CONFIG).", flag_values=values)
    flags.DEFINE_multi_string("set", [], "Change one key of the config.", flag_values=values)
    flags.DEFINE_bool("dry_run", False, "Check and estimate; train nothing.", flag_values=values)
    flags.DEFINE_bool("progress", True, "--noprogress hides the progress.", flag_values=values)
    flags.DEFINE_string(
        "coordinator", None, "HOST:PORT or auto, to run on several hosts.", flag_values=values
    )
    flags.DEFINE_integer("hosts", None, "How many hosts there are.", flag_values=values)
    flags.DEFINE_integer("host_id", None, "Which of them this is, from 0.", flag_values=values)
    flags.DEFINE_bool("version", False, "Print the version.", flag_values=values)
    flags.DEFINE_bool("help", False, "Print this.", short_name="h", flag_values=values)
    return values


def _run(values: flags.FlagValues, config: str) -> object:
    if values.dry_run:
        return rlcmp.dry_run(config, values.out, values.set)
    if values.coordinator is not None:
        from rlcmp.experiment import hosts

        hosts.join(values.coordinator, values.hosts, values.host_id)
    elif values.hosts is not None or values.host_id is not None:
        raise InputError("--hosts and --host_id need --coordinator HOST:PORT.")
    return rlcmp.run(config, values.out, values.set, progress=values.progress)


def _evaluate(values: flags.FlagValues, folder: str) -> object:
    return rlcmp.evaluate(folder, values.set, progress=values.progress)


def _report(values: flags.FlagValues, folder: str) -> object:
    return rlcmp.report(folder, values.out, values.set)


def _solve(values: flags.FlagValues, config: str) -> None:
    for label, solution in rlcmp.solve_config(config, values.set):
        _show(f"{label}: {solution}")


def _list(values: flags.FlagValues, name: str | None = None) -> object:
    return rlcmp.describe(name)


class _Command(NamedTuple):
    action: Callable[..., object]
    argument: str
    """In brackets if it is optional."""
    flags: tuple[str, ...] = ()


_COMMANDS = {
    "run": _Command(
        _run, "CONFIG", ("out", "set", "dry_run", "progress", "coordinator", "hosts", "host_id")
    ),
    "evaluate": _Command(_evaluate, "DIR", ("set", "progress")),
    "report": _Command(_report, "DIR", ("out", "set")),
    "solve": _Command(_solve, "CONFIG", ("set",)),
    "list": _Command(_list, "[NAME]"),
}


def execute(arguments: Sequence[str]) -> int:
    """Carry out one command line, and give its exit status."""
    return exit_status(lambda: _dispatch(arguments))


def exit_status(action: Callable[[], object]) -> int:
    """Print what `action` gives, or the short message for an error that is no bug."""
    try:
        if (outcome := action()) is not None:
            _show(outcome)
    except InputError as error:
        tell(f"Error: {error}")
        return 2
    except OSError as error:
        tell(f"Error: {error}")
        return 1
    except KeyboardInterrupt as stop:
        where = "at a checkpoint" if isinstance(stop, Interrupted) else "early"
        tell(f"Stopped {where}. The same command goes on from the last one.")
        return 1
    return 0


def _show(outcome: object) -> None:
    text = str(outcome)
    try:
        print(text, flush=True)
    except OSError as error:
        silence(sys.stdout)
        raise StorageError(
            f"could not write to standard output: {error.strerror}. Any results are stored."
        ) from None


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Imports and tracing make millions of objects that last, and collecting scans them in vain.
    gc.set_threshold(200_000)
    status = execute(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def _dispatch(arguments: Sequence[str]) -> object:
    values = define_flags()
    words = _parse(values, arguments)
    if values.version:
        from importlib import metadata

        return f"rlcmp {metadata.version('rlcmp')}"
    if values.help or words == ["help"]:
        return "\n".join([USAGE, *(f"  --{x:<14}{values[x].help}" for x in _flag_names(values))])
    if not words:
        raise InputError(f"give a command.\n\n{USAGE}")
    name = match_name(words[0], _COMMANDS, "command")
    command, given = _COMMANDS[name], words[1:]
    if len(given) > 1 or not (given or command.argument.startswith("[")):
        raise InputError(
            f"expected `rlcmp {name} {command.argument}`, not `rlcmp {' '.join(words)}`."
        )
    for flag in _flag_names(values):
        if values[flag].present and flag not in command.flags:
            raise InputError(f"`rlcmp {name}` does not take --{flag}. Leave it out.")
    if values.out == "":
        raise InputError("--out is empty. Give a folder.")
    return command.action(values, *given)


def _parse(values: flags.FlagValues, arguments: Sequence[str]) -> list[str]:
    try:
        return values(["rlcmp", *(x.replace("--dry-run", "--dry_run") for x in arguments)])[1:]
    except flags.UnrecognizedFlagError as error:
        from rlcmp.config.settings import Settings

        if error.flagname in {field.name for field in dataclasses.fields(Settings)}:
            raise InputError(f"write --{error.flagname} N as --set {error.flagname}=N.") from None
        proper = match_name(f"--{error.flagname}", [f"--{x}" for x in _flag_names(values)], "flag")
        raise InputError(f"write --{error.flagname} as {proper}.") from None
    except flags.Error as error:
        raise InputError(f"{error}. See `rlcmp --help`.") from None


def _flag_names(values: flags.FlagValues) -> list[str]:
    return [name for name in values if values[name].name == name]
