"""Writes api.md from the docstrings: `python docs/make_reference.py`. A test fails while that page is out of date."""

import re
from collections.abc import Iterator
from pathlib import Path

import griffe

PAGE = Path(__file__).with_name("api.md")
SECTIONS = {
    "Running": "search prune load resume reuse finetune compose Result",
    "Data": "Folder Npz Arrays",
    "Pretrained networks": "PretrainedSpace",
    "Methods": "ShapleyNas FirstOrderDarts DivsPnas DivsEvolution RegularisedEvolution RandomSearch Naswot Diversity",
    "Settings": "methods.settings.Settings spaces.budget.Budget training.recipe.Recipe methods.settings.Proxy "
    "methods.settings.Retrain methods.settings.Screen methods.settings.Shortlist methods.settings.Evaluating "
    "methods.settings.Export training.cluster.Hardware",
    "Writing a method": "Search Problem Trial CandidateFindings SupernetFindings",
    "Without a search": "Architecture shapley_values exact_shapley_values distance select_diverse shortlist",
}
FOLDED = {"Recipe", "Record", "Findings", "Space"}
"""Parents whose fields are not repeated under each child."""
SHOWS_METHODS = {"Result", "Search", "Problem", "Architecture"}


def reference() -> str:
    package = griffe.load("lnas", search_paths=[PAGE.parents[1] / "src"], docstring_parser="google")
    lines = ["# API reference", "", "`docs/make_reference.py` writes this page from the docstrings.", ""]
    for title, names in SECTIONS.items():
        lines += [f"## {title}", ""]
        for name in names.split():
            item = package[name].final_target if package[name].is_alias else package[name]
            lines += [f"### `lnas.{name}`", "", *(of_class(item) if item.is_class else of_function(item))]
    return "\n".join(lines)


def of_function(function: griffe.Function) -> Iterator[str]:
    yield from ("```", signature(function), "```", "")
    for section in function.docstring.parsed if function.docstring else []:
        if section.kind.value == "text":
            yield section.value
        elif section.kind.value == "parameters":
            yield from table(("Argument", "Meaning"), [(f"`{each.name}`", each.description) for each in section.value])
        else:
            for each in section.value:
                raised = f"`{each.annotation}`: " if section.kind.value == "raises" else ""
                yield f"**{section.kind.value.capitalize()}** {raised}{each.description}"
        yield ""


def of_class(kind: griffe.Class) -> Iterator[str]:
    yield from (kind.docstring.value if kind.docstring else "", "")
    lineage = [kind, *kind.mro()]
    fields = {
        name: member
        for owner in reversed(lineage)
        if owner is kind or owner.name not in FOLDED
        for name, member in owner.members.items()
        if member.is_attribute and name[0] != "_" and is_field(member, kind)
    }
    rows = []
    for name, member in fields.items():
        texts = [owner.members[name].docstring for owner in lineage if name in owner.members]
        meaning = next((text.value for text in texts if text), "")
        value = member.value
        if isinstance(value, griffe.ExprName):  # A constant.
            value = member.modules_collection[value.canonical_path].value
        keyword, default = keyword_and_default(name, value)
        rows.append((f"`{keyword}`", default and f"`{default}`", f"{choices(member)} {meaning}"))
    if rows:
        yield from (*table(("Field", "Default", "Meaning"), rows), "")
    for member in kind.members.values() if kind.name in SHOWS_METHODS else []:
        if (
            member.is_function
            and member.docstring
            and member.name[0] != "_"
            and member.name not in ("of", "part", "epochs_for")
        ):
            yield from (f"#### `{kind.name}.{member.name}`", "", *of_function(member))


def is_field(member: griffe.Attribute, kind: griffe.Class) -> bool:
    if "property" in member.labels:
        return kind.name in SHOWS_METHODS and bool(member.docstring)
    # What a data set's constructor derives is not one of its settings.
    is_derived = member.parent.name == "Data" and member.name == "warnings"
    return member.annotation is not None and "instance-attribute" in member.labels and not is_derived


def choices(member: griffe.Attribute) -> str:
    match = re.fullmatch(r"Literal\[([^\]]*)\]", str(member.annotation))
    return f"One of {match[1]}.".replace("'", "`") if match else ""


def keyword_and_default(name: str, value: object) -> tuple[str, str]:
    if not isinstance(value, griffe.ExprCall):
        return name, "" if value is None else str(value)
    options = {argument.name: str(argument.value) for argument in value.arguments}
    factory = options.get("default_factory", "")
    default = factory.removeprefix("lambda: ") if factory.startswith("lambda") else factory and f"{factory}()"
    return options.get("alias", name).strip("'"), options.get("default", default)


def signature(function: griffe.Function) -> str:
    parts = []
    for parameter in function.parameters:
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(parameter.kind.value, "")
        if parameter.name not in ("self", "cls"):
            parts.append(
                stars + parameter.name + ("" if stars or parameter.default is None else f"={parameter.default}")
            )
    return f"{function.name}({', '.join(parts)})"


def table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> Iterator[str]:
    for row in [header, ("---",) * len(header), *rows]:
        yield "| " + " | ".join(" ".join(cell.replace("|", "\\|").split()) for cell in row) + " |"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
