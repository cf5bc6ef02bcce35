"""timm's models and their weights, from the Hugging Face hub or from disk."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from lnas.core import storage
from lnas.core.errors import InputError, suggest

WEIGHTS, CONFIG = "model.safetensors", "config.json"
KEPT = "pretrained"
"""The folder in which a run keeps its copy, so that nothing later needs the hub."""
_LOADING = ("pretrained", "checkpoint", "cache")
"""What a config's `model_args` may not begin with: it describes a network, and names no other file."""


@dataclass(frozen=True)
class Timm:
    """One of timm's models. Its shapes are known without its weights."""

    name: str
    """timm's, with the tag of the weights."""
    source: str
    licence: str
    mean: list[float]
    std: list[float]
    arguments: dict[str, Any] = field(default_factory=dict)
    file: Path | None = None
    """None takes the weights from the hub."""

    @classmethod
    def named(cls, model: str) -> Self:
        """By timm's name, or from a `.safetensors` file or a folder that holds one."""
        timm, path = _timm(), Path(model).expanduser()
        if path.exists():
            return cls._local(path.absolute())
        name = model.strip().lower().removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")
        if len(Path(name).parts) > 1 or name.endswith((".safetensors", ".pt", ".pth", ".bin")):
            raise InputError(f"space.model={model} does not exist. Give one of timm's names, or a {WEIGHTS} file.")
        config = _config_of(name)
        if not (config and config.hf_hub_id):
            nearest = suggest(name, timm.list_pretrained()) if "." in name else suggest(name, timm.list_models())
            raise InputError(f"space.model={model}: timm has no such pretrained model. {nearest[:200]}")
        repository = config.hf_hub_id
        licence = config.license or "not stated"
        return cls(repository.removeprefix("timm/"), f"huggingface.co/{repository}", licence, *_levels(config, {}))

    @classmethod
    def _local(cls, path: Path) -> Self:
        files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
        if len(files) != 1 or files[0].suffix.lower() != ".safetensors":
            raise InputError(
                f"space.model={path} must be one .safetensors file, or a folder that holds one. Other formats are "
                "pickles, which can run code: save the state dict with safetensors.torch.save_file."
            )
        (file,), described = files, dict[str, Any]()
        with suppress(FileNotFoundError):
            try:
                described = dict(json.loads((file.parent / CONFIG).read_bytes()))
            except (ValueError, TypeError) as error:
                raise InputError(f"{file.parent / CONFIG} is damaged: {error}.") from error
        own = described.get("pretrained_cfg", {})
        stated = ".".join(filter(None, [described.get("architecture"), own.get("tag")]))
        # A file that is named for a model outranks a config.json that happens to lie beside it.
        names = [file.stem.lower(), stated, stated.partition(".")[0], file.parent.name.lower()]
        if not (name := next(filter(_config_of, names), None)):
            raise InputError(
                f"space.model={path}: which of timm's models is it? Put the model's {CONFIG} beside the weights, or "
                "name the file for it, as in resnet18.a1_in1k.safetensors."
            )
        config, is_described = _config_of(name), name in names[1:3]
        arguments = described.get("model_args", {}) if is_described else {}
        arguments = {key: value for key, value in arguments.items() if not key.startswith(_LOADING)}
        licence = own.get("license") or ("." in name and config.license) or "not stated"
        return cls(name, file.name, licence, *_levels(config, own if is_described else {}), arguments, file)

    @classmethod
    def kept_in(cls, run: Path) -> Self | None:
        if not (run / KEPT / "source.json").exists():
            return None
        return replace(cls(**storage.read_json(run / KEPT / "source.json")), file=run / KEPT / WEIGHTS)

    def keep(self, run: Path) -> None:
        if not (run / KEPT / "source.json").exists():
            storage.write(run / KEPT / WEIGHTS, self.weights().read_bytes())
            storage.write_json(run / KEPT / "source.json", asdict(self) | {"file": None})

    def weights(self) -> Path:
        if self.file:
            return self.file
        from huggingface_hub import hf_hub_download

        repository = self.source.partition("/")[2]
        with suppress(OSError):
            return Path(hf_hub_download(repository, WEIGHTS, local_files_only=True))
        try:
            return Path(hf_hub_download(repository, WEIGHTS))
        except Exception as error:  # Each layer of the network stack has errors of its own.
            raise InputError(
                f"The weights of {self.name} could not be downloaded ({type(error).__name__}: {str(error)[:80]}). "
                f"Fetch {WEIGHTS} and "
                f"{CONFIG} from https://{self.source} on another machine, and set space.model to their folder."
            ) from error

    def network(self, sides: tuple[int, int], has_weights: bool) -> nn.Module:
        """Without its classifier. One that is built for a single size, as a ViT is, gets `sides`."""
        options = self.arguments | {"num_classes": 0}
        options |= {"img_size": sides} if _config_of(self.name).fixed_input_size else {}
        if has_weights:
            options["pretrained_cfg_overlay"] = {"file": str(self.weights()), "custom_load": False}
        try:
            with torch.random.fork_rng(devices=[]):
                network: nn.Module = _timm().create_model(self.name, pretrained=has_weights, **options)
        except Exception as error:  # Both timm and safetensors raise what they like.
            reason = " ".join(str(error).split())[:200]
            raise InputError(f"{self.name} cannot be built from {self.source}: {reason}") from error
        return network


def _timm() -> Any:
    if not find_spec("timm"):
        raise InputError("Pretrained models need lnas installed with its `pretrained` extra.")
    import timm

    return timm


def _config_of(name: str) -> Any:
    with suppress(RuntimeError):  # An unknown tag.
        return _timm().get_pretrained_cfg(name) if name and _timm().is_model(name) else None
    return None


def _levels(config: Any, own: dict[str, Any]) -> tuple[list[float], list[float]]:
    return list(own.get("mean", config.mean)), list(own.get("std", config.std))
