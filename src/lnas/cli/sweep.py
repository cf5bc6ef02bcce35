"""The table and plot that end a sweep, made from its jobs' files so that a failed job cannot prevent them."""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import GrammarParseError

from lnas.cli.resources import gpus_for
from lnas.core import storage
from lnas.core.errors import InputError
from lnas.core.findings import CandidateFindings
from lnas.core.summary import Summary
from lnas.report import page
from lnas.report.text import interval_text, mean_text, table
from lnas.runs import config as stored
from lnas.runs import terminal

Row = dict[str, Any]
NOTES = "jobs"
ASKED_BY_LNAS = -1
"""What conf/cluster/slurm.yaml has in place of a number of GPUs."""
MEASURES = ("median", "upper quartile", "best 10", "best", "valid", "test", "benchmark test")


class Watcher(Callback):
    """Checks a folder before Hydra writes to it, and learns a sweep's. Hydra skips its last hook if a job fails."""

    folders: ClassVar[list[Path]] = []

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        if config.hydra.run.dir != "." or not config.resume:
            _require_writable(Path(config.hydra.run.dir), "hydra.run.dir")

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        folder = Path(config.hydra.sweep.dir)
        _require_writable(folder, "hydra.sweep.dir")
        overrides: Any = OmegaConf.to_container(config.hydra.overrides.task)
        resumes = any(override.lstrip("+").startswith("resume=") for override in overrides)
        if (folder / NOTES).exists() and not (resumes or config.resume):
            print(f"Error: {folder} already holds a sweep. Choose another, or add resume=auto.", file=sys.stderr)
            sys.exit(terminal.REFUSED)
        if OmegaConf.select(config, "hydra.launcher.gpus_per_node") == ASKED_BY_LNAS:
            try:
                config.hydra.launcher.gpus_per_node = gpus_for(config)
            except InputError as error:
                print(f"Error: {error}", file=sys.stderr)
                sys.exit(terminal.REFUSED)
        self.folders.append(folder)


def _require_writable(folder: Path, setting: str) -> None:
    try:
        OmegaConf.create({"folder": str(folder.absolute())})  # As Hydra is about to do.
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, GrammarParseError) as error:
        reason = error.strerror if isinstance(error, OSError) else "Hydra takes the ${ in its name for a broken setting"
        print(f"Error: cannot write to {folder}: {reason}. Set {setting} to another folder.", file=sys.stderr)
        sys.exit(terminal.REFUSED)


def note(hydra: Any, overrides: list[str], folder: Path, error: str) -> None:
    settings = {key.lstrip("+"): value.strip("'\"") for key, _, value in (text.partition("=") for text in overrides)}
    record = {"job": int(hydra.job.num), "settings": settings, "folder": str(folder), "error": error}
    storage.write_json(Path(hydra.sweep.dir, NOTES, f"{hydra.job.num}.json"), record)


def summarise(folder: Path) -> bool:
    """Whether every job finished."""
    notes = sorted(map(storage.read_json, folder.glob(f"{NOTES}/*.json")), key=lambda note: note["job"])
    if not notes:
        return False
    keys = dict.fromkeys(key for note in notes for key in note["settings"])
    swept = [key for key in keys if len({note["settings"].get(key) for note in notes}) > 1]
    rows = [{"job": n["job"], **{key: n["settings"].get(key) for key in swept}, **_outcome(n)} for n in notes]
    storage.write_csv(folder / "summary.csv", rows)
    shown = [name for name in {n: None for row in rows for n in row} if any(row.get(name) is not None for row in rows)]
    text = table([{name: row.get(name) for name in shown if name != "architecture"} for row in rows])
    if "seed" in swept:
        text += "\n\nMeans over seeds, with 95 % intervals\n" + table(_over_seeds(rows, swept))
    if ablation := _ablation([Path(note["folder"]) for note in notes if not note["error"]]):
        text += "\n\nAblation (Table 6 of the Shapley-NAS supplement)\n" + table(ablation)
    storage.write(folder / "summary.md", text + "\n")
    print(f"\n{text}\n\nThe table and its plot are {folder / 'summary'}.*")
    if measures := [name for name in MEASURES if name in shown] or [name for name in ["params"] if name in shown]:
        import matplotlib

        from lnas.report.study_figures import sweep

        try:
            with matplotlib.rc_context(page.STYLE):
                page.save(sweep(rows, swept, measures), folder / "summary")
        except Exception as error:  # The jobs and their table stand without it.
            print(f"Warning: The plot could not be drawn: {type(error).__name__}: {error}", file=sys.stderr)
    return not any(note["error"] for note in notes)


def _over_seeds(rows: list[Row], swept: list[str]) -> list[Row]:
    settings, groups = [key for key in swept if key != "seed"], defaultdict[Any, list[Row]](list)
    for row in rows:
        groups[tuple(row[key] for key in settings)] += [row] * (row["status"] == "finished")
    means = []
    for values, finished in groups.items():
        means.append(dict(zip(settings, values, strict=True)) | {"seeds": len(finished)})
        for measure in MEASURES:
            if found := [row[measure] for row in finished if row.get(measure) is not None]:
                means[-1][measure] = mean_text(finished[0].get("metric", "accuracy"), np.array(found))
    return means


def _outcome(note: Row) -> Row:
    if note["error"]:
        lines = note["error"].splitlines()
        return {"status": "failed: " + ("a fault in the code" if lines[0].startswith("Traceback") else lines[0][:100])}
    folder, row = Path(note["folder"]), dict[str, Any](status="finished")
    summary = _summary(folder)
    if summary.evaluated and (folder / "search.json").exists():
        row |= _last_level(CandidateFindings.read(storage.read_json(folder / "search.json")))
    if summary.metric != "accuracy":
        row["metric"] = summary.metric
    for split in ("valid", "test"):
        score = summary.metrics.get(split, {}).get(summary.metric)
        row |= {split: summary.headline(split), f"{split} examples": score and score["examples"]}
        row[f"{split} 95 % interval"] = interval_text(summary.metric, score)
    row |= {"params": summary.params, "latency ms": summary.latency_ms, "bytes": summary.bytes}
    row["architecture"] = summary.architecture and str(summary.architecture)
    if summary.measured != "the table":
        row["benchmark test"] = (summary.benchmark or {}).get("test")
    return row


def _summary(folder: Path) -> Summary:
    return Summary.read(storage.read_json(folder / "result.json"))


def _last_level(findings: CandidateFindings) -> Row:
    """Figure 7's statistics."""
    last = next(trial.level for trial in reversed(findings.candidates) if trial.score is not None)
    scores = sorted(trial.score for trial in findings.candidates if trial.score is not None and trial.level == last)
    median, upper, best = np.quantile(scores, [0.5, 0.75, 1]).tolist()
    return {"median": median, "upper quartile": upper, "best": best, "best 10": float(np.mean(scores[-10:]))}


def _ablation(folders: list[Path]) -> list[Row]:
    """Where supernet searches differ in how α moves, one row for each way, over its seeds."""
    groups = defaultdict(list)
    for folder in folders:
        summary, shapley = _summary(folder), stored.load(folder).get("shapley")
        if summary.work and shapley:
            uses_values = summary.work["coalitions"]["images"] > 0
            has_momentum, is_sampled = shapley["momentum"] > 0, shapley["sampling"] != "exact"
            groups[uses_values, uses_values and has_momentum, uses_values and is_sampled].append(summary)
    rows = []
    for (uses_values, has_momentum, is_sampled), runs in sorted(groups.items()):
        tests = np.array([test for run in runs if (test := run.headline("test")) is not None])
        rows.append(
            {"Shapley values": uses_values, "Sampled": is_sampled, "Momentum": has_momentum, "Runs": len(runs)}
            | {"Test": mean_text(runs[0].metric, tests) if len(tests) else None}
            | {"Search seconds": float(np.mean([run.search_seconds for run in runs]))}
        )
    return rows if len(rows) > 1 else []
