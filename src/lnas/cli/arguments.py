"""Makes a command as people type it into one that Hydra's grammar accepts."""

import os
import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from lnas.core.architecture import Architecture
from lnas.core.errors import InputError
from lnas.runs.config import FOR_A_DEVICE

GROUPS = ("experiment", "data", "space", "method", "evaluator", "hardware", "logger", "callbacks", "row", "cluster")
_SPACES = ("darts", "nb201", "mobilenet", "gnn", "pnas", "dense", "device", "pretrained")
_OVERRIDE = re.compile(r"([+~]*)([\w./@-]+)=(.*)", re.DOTALL)
_LITERAL = re.compile(
    r"(.*[._])?(path|dir)|architecture|resume|reuse|finetune|evaluator\.score|budget\.(device|column)"
)


def normalise(arguments: list[str]) -> list[str]:
    """Flags go first, which is the only place where Hydra reads all of them."""
    only_prints = any(flag in arguments for flag in ("-c", "--cfg", "-i", "--info", "-h", "--help"))
    if "cluster=slurm" in arguments and not only_prints and not {"-m", "--multirun"} & set(arguments):
        arguments = ["-m", *arguments]  # Only a sweep has a launcher, and without one it would train on the login node.
    sweeps = any(flag in arguments for flag in ("-m", "--multirun", "hydra.mode=MULTIRUN"))
    flags: list[str] = []
    overrides: list[str] = []
    given = {}
    for argument in arguments:
        match = None if argument.startswith("-") else _OVERRIDE.fullmatch(argument)
        if not match:
            (overrides if argument.startswith("~") else flags).append(argument)
            continue
        prefix, key, value = match.groups()
        given[key] = value
        if key == "experiment" and prefix == "+":  # A habit from other Hydra projects.
            prefix = ""
        if not prefix and key not in GROUPS and not key.startswith("hydra"):
            prefix = "++"  # An unknown setting then reaches the check that suggests the nearest name.
        overrides.append(f"{prefix}{key}={_value(key, value, sweeps)}")
    if "architecture" in given and not {"space", "resume", "reuse"} & set(given):
        overrides += _space_of(given["architecture"])
    overrides += _for_a_device(given)
    if given.get("resume", "auto") not in ("auto", "null") and "hydra.run.dir" not in given:
        overrides.append("hydra.run.dir=.")  # The run has its folder, and this one may be read-only.
    return flags + overrides


def _for_a_device(given: dict[str, str]) -> list[str]:
    """Hydra cannot let a value choose a group. Whatever the user has chosen stays."""
    resumes = given.get("resume", "auto") not in ("auto", "null")
    if resumes or given.keys() & {"experiment", "architecture", "reuse", "finetune"}:
        return []
    is_limited = any(given.get(f"budget.{name}", "null") != "null" for name in FOR_A_DEVICE)
    if given.get("space", "device" if is_limited else None) != "device":
        return []
    return [f"{key}={name}" for key, name in (("space", "device"), ("method", "divs_evolution")) if key not in given]


def _value(key: str, value: str, sweeps: bool) -> str:
    if "${" in value:
        parts = value.split(",") if sweeps and not _is_path(value) else [value]
        parts = [part[1:-1] if part[:1] == part[-1:] in ("'", '"') else part for part in parts]
        if not any(map(_is_path, parts)):
            return value
        # OmegaConf reads a backslash before ${ as an escape, and two of them as one.
        return ",".join(_quoted(re.sub(r"(\\*)\$\{", r"\1\1\\${", part)) for part in parts)
    if value in ("null", "") or value[0] in "'\"":
        return value
    if _LITERAL.fullmatch(key):
        is_list = sweeps and not key.startswith("hydra") and "(" not in value and not os.path.exists(value)
        return ",".join(map(_quoted, value.split(",") if is_list else [value]))
    try:
        OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return _quoted(value)
    return value


def _is_path(text: str) -> bool:
    """Whether each ${...} in it belongs to the name of a file or folder that exists, and so is no interpolation."""
    named = re.match(r".*\$\{[^/\\]*", text, re.DOTALL)
    return bool(named and os.path.exists(os.path.expanduser(named[0])))  # noqa: PTH111


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.double).with_quotes()


def _space_of(source: str) -> list[str]:
    try:
        space = Architecture.load(source.strip("'\"")).space
    except InputError:  # The job reports it, after any sweep over several has been split.
        return []
    return [f"space={space}"] if space in _SPACES else []
