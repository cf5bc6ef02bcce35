"""From a resolved configuration to checked objects. A wrong setting is refused by its name on the command line."""

import dataclasses
import inspect
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pydantic
import pytorch_lightning as pl
from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lnas.cli.job import Config
from lnas.core.errors import InputError, suggest
from lnas.core.settings import STRICT
from lnas.data.adapter import adapt
from lnas.data.table import Table
from lnas.methods.base import Given, Method, Search
from lnas.methods.context import Run
from lnas.methods.settings import Settings
from lnas.spaces.base import Space
from lnas.training.fitting import RESERVED

_OBJECTS = ("data", "space", "method", "logger")
_PAIRS = {"images": "darts, nb201, mobilenet, pnas or dense", "graphs": "gnn"}
_DATA = {"images": "digits, cifar10, cifar100, imagenet, imagenet16, folder or npz", "graphs": "cora or ppi"}


def settings_of(config: Config) -> Settings:
    values = {key: value for key, value in config.items() if key not in (*_OBJECTS, "choices")}
    fields = {field.name: field.type for field in dataclasses.fields(Settings)}  # type: ignore[arg-type]
    _require_known(values, [*fields, *_OBJECTS, "experiment", "resume", "reuse"], "")
    for name, kind in fields.items():
        if dataclasses.is_dataclass(kind) and isinstance(values.get(name), dict):
            _require_known(values[name], [field.name for field in dataclasses.fields(kind)], f"{name}.")
    with _named(""):
        settings = Settings(**values)
    _check_trainer(settings.trainer)
    return settings


def build(config: Config, folder: Path) -> tuple[Method, Run]:
    """Reads a table if there is one, but no images."""
    settings = settings_of(config)
    source, space, method, logger = (section(config, name) for name in _OBJECTS)
    for name, built, kind in (("space", space, Space), ("method", method, Method)):
        if not isinstance(built, kind):
            raise InputError(f"{name}._target_ must be a subclass of {kind.__module__}.{kind.__name__}.")
    data = adapt(source)
    if space.modality != data.modality:
        raise InputError(
            f"space={space.name} is for {space.modality}, and the data holds {data.modality}. Choose "
            f"space={_PAIRS[data.modality]} for this data, or data={_DATA[space.modality]} for this space."
        )
    if settings.architecture is not None:
        if not isinstance(method, Search):
            raise InputError("A study finds its own architectures, so it takes no architecture=.")
        method = Given()
    if logger:
        try:
            logger(save_dir=str(folder))
        except ModuleNotFoundError as error:
            raise InputError(f"The logger needs a package that is not installed: {error}") from error
    return method, Run(settings, space, data, folder, logger=logger, table=_table(settings, space.name))


def _table(settings: Settings, space: str) -> Table | None:
    evaluator = settings.evaluator
    if evaluator.path is None:
        if evaluator.kind == "table":
            raise InputError("Set evaluator.path to a CSV file or to NATS-Bench's folder.")
        return None
    table = Table(evaluator.path, evaluator.score or "")
    if table.space != space:
        raise InputError(f"{evaluator.path} holds cells of space={table.space}, not space={space}.")
    return table


def section(config: Config, name: str) -> Any:
    """The object that one group of settings describes."""
    values = config.get(name)
    if not values:
        return None
    try:
        parameters = inspect.signature(get_object(values["_target_"])).parameters.values()
    except (ImportError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{name}._target_ cannot be imported: {error.__cause__ or error}") from error
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
        known = [parameter.name for parameter in parameters]
        _require_known(
            [key for key in values if not key.startswith("_")], known, f"{name}.", config["choices"].get(name)
        )
    with _named(f"{name}."):
        try:
            return instantiate(_as_text(values), _convert_="all")
        except InstantiationException as error:
            if isinstance(error.__cause__, InputError | pydantic.ValidationError):
                raise error.__cause__ from None
            raise InputError(f"{name} cannot be built. {error}") from error


def _as_text(value: Any) -> Any:
    """The values are resolved already, but `instantiate` would expand a ${...} in a path again, even an escaped one."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_text, value))
    if isinstance(value, str) and "${" in value:
        return {"_target_": "os.fsdecode", "filename": os.fsencode(value)}
    return value


def _require_known(keys: Iterable[str], known: list[str], prefix: str, choice: str | None = None) -> None:
    for key in keys:
        if key not in known:
            owner = f" of {prefix[:-1]}={choice}" if choice else ""
            nearest = suggest(key, known).replace("you mean ", f"you mean {prefix}")
            hint = " To read files, add data=folder or data=npz." if prefix + key == "data.path" else ""
            raise InputError(f"{prefix}{key} is not a setting{owner}. {nearest}{hint}")


@contextmanager
def _named(prefix: str) -> Iterator[None]:
    try:
        yield
    except pydantic.ValidationError as error:
        problems: dict[str, list[str]] = {}
        for problem in error.errors():
            if isinstance(cause := problem.get("ctx", {}).get("error"), InputError):
                raise cause from None
            # After the setting's own name, pydantic lists which member of a union it tried.
            names = [str(part) for part in problem["loc"][: 1 if prefix else 2]]
            name = ".".join(n for n in names if n.isidentifier() and n not in ("bool", "int", "float", "str"))
            message = problem["msg"].removeprefix("Value error, ")
            problems.setdefault(f"{prefix}{name}={problem['input']!r}", []).append(message)
        lines = [
            f"{name}: {', or '.join(dict.fromkeys(found)).replace('or Input should be ', 'or ')}."
            for name, found in problems.items()
        ]
        raise InputError("\n".join(lines)) from None


def _check_trainer(arguments: dict[str, Any]) -> None:
    parameters = inspect.signature(pl.Trainer).parameters
    _require_known(arguments, list(parameters), "trainer.")
    for name, value in arguments.items():
        if name in RESERVED:
            raise InputError(f"trainer.{name} is set by lnas. Use hardware= for devices and logger= for a logger.")
        try:
            pydantic.TypeAdapter(parameters[name].annotation, config=STRICT).validate_python(value, strict=True)
            if name in ("max_epochs", "limit_train_batches", "max_steps") and value is not None and value <= 0:
                raise ValueError("it must be above 0")
            pl.Trainer(accelerator="cpu", devices=1, logger=False, **{name: value})
        except pydantic.ValidationError as error:
            raise InputError(f"trainer.{name}={value!r}: {error.errors()[0]['msg']}.") from None
        except (MisconfigurationException, ValueError, TypeError) as error:
            raise InputError(f"trainer.{name}={value!r}: {error}") from None
