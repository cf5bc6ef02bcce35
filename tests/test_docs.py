"""The pages say what the code does."""

import re
import runpy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import samples

import lnas
from lnas.methods.naswot import score

ROOT = Path(__file__).parents[1]


def test_the_api_reference_is_up_to_date_and_has_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert runpy.run_path(ROOT / "docs" / "make_reference.py")["reference"]() == page
    assert {name for name in lnas.__all__ if f"`lnas.{name}`" not in page} == {"Edge", "InputError"}
    assert all(hasattr(lnas, name) for name in lnas.__all__)


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor and target.exists() else []
            if not target.exists() or (anchor and anchor not in map(slug, headings)):
                broken.append((page.name, path, anchor))
    assert not broken


def slug(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def test_the_outline_of_a_method_runs_and_its_best_score_wins(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "extending.md").read_text("utf-8"), re.DOTALL)
    exec(code, scope := {"dataclass": dataclass, "lnas": lnas, "np": np, "score": score, "__name__": "lnas"})
    data, method = samples.write_npz(tmp_path / "a.npz", count=150), scope["Naswot"](samples=4)
    result = samples.tiny_search(data, method=method, folder=tmp_path / "run", retrain={"epochs": 0})
    assert (result.method, len(result.trials), result.score) == ("Naswot", 4, result.trials.score.max())
