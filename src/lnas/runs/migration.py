"""Brings the settings that an earlier release stored to today's format, so that its runs go on as they began."""

from typing import Any

FORMAT = 2
"""Of `config.yaml`."""
_STUDIES = {
    "lnas.methods.compare": "lnas.studies.compare",
    "lnas.methods.rank_study": "lnas.studies.ranks",
    "lnas.methods.studies": "lnas.studies.pnas",
}


def migrate(config: dict[str, Any], version: object) -> dict[str, Any]:
    if version == 1:
        _from_first(config)
    return config


def _from_first(config: dict[str, Any]) -> None:
    config["shapley"] |= {"reach": 1.0, "pooling": False}
    config["search"]["steps"] = 200
    space, retrain = config["space"], config["retrain"]
    if space["_target_"] == "lnas.spaces.darts.DartsSpace":
        space["normalise_pools"] = False
    if space.get("stem") == "auto" and space["_target_"].startswith("lnas."):
        space["stem"] = "either"
    if retrain["cells"] == "auto" and (config["budget"]["params"] or config["budget"]["macs"]):
        retrain["cells"] = None  # A budget then began to cut from the largest depth, whatever the data.
    config["metric"] = "auto" if config["data"]["_target_"] == "lnas.data.graphs.Ppi" else "accuracy"
    old_module, _, name = config["method"]["_target_"].rpartition(".")
    if module := _STUDIES.get(old_module):
        config["method"]["_target_"] = f"{module}.{name}"
    if module == "lnas.studies.pnas":
        config["method"]["search"] = {"_target_": "lnas.methods.divs_pnas.DivsPnas"}
    for method in (config["method"], config["method"].get("search", {})):
        if method.get("_target_", "").endswith(".DivsEvolution"):
            method["surrogate"] = "counts"
