"""Architectures as text: DARTS genotypes, NAS-Bench-201 strings, and a plain form for every other space."""

import ast
import re
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from lnas.core.errors import InputError


class Edge(NamedTuple):
    """One operation that carries node `source` into node `target`, in the cell type `group`."""

    group: str
    target: int
    source: int
    operation: str


NodeKey = tuple[str, int]
Parsed = tuple[str, list[Edge], list[NodeKey]]
"""The space's name, the edges, and the nodes that the cell's output leaves out."""

_GROUPS = ("normal", "reduce")
_FIELDS = ("normal", "normal_concat", "reduce", "reduce_concat")
# Arguments nest two parentheses deep: `range(2, 6)`, `list(range(2, 6))`, or a tuple of pairs.
_GENOTYPE = re.compile(r"genotype\s*(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))", re.IGNORECASE)
_NB201 = re.compile(r"\|(?:\w+~\d+\|)+(?:\+\|(?:\w+~\d+\|)+)*")
_BRANCH = r"\w+\(\d+\)"
_GROUP = rf"[a-z_]\w*(?: \d+={_BRANCH}(?:\+{_BRANCH})*)+"
_PLAIN = re.compile(rf"(\w+): ?({_GROUP}(?:; ?{_GROUP})*)")
_QUOTES = str.maketrans("‘’“”\u00a0", "''\"\" ")


def read(text: str, name: str | None = None) -> Parsed:
    """`name` picks one of the genotypes that a Python file assigns."""
    text = text.translate(_QUOTES)
    assigned = _assigned_genotypes(text)
    names = dict(assigned)
    if name is not None:
        matches = [name] if name in names else [other for other in names if other.lower() == name.lower()]
        if len(matches) != 1:
            known = f"Its genotypes are {', '.join(names)}." if names else "It assigns none to a name."
            raise InputError(f"The text has no genotype named {name}. {known}")
        return _read_genotype(names[matches[0]])
    if len(set(names.values())) > 1:
        raise InputError(f"The text holds the genotypes {', '.join(names)}. Pick one, as in <file>:{assigned[0][0]}.")
    if assigned:
        found = [_read_genotype(arguments) for _, arguments in assigned]
    elif "genotype" in text.lower():
        found = [_read_genotype(arguments) for arguments in _GENOTYPE.findall(text)]
    elif "~" in text:
        found = [_read_nb201(cell) for cell in _NB201.findall("".join(text.lower().split()))]
    else:
        match = _PLAIN.fullmatch(re.sub(r" ?([=+]) ?", r"\1", " ".join(text.lower().split())))
        found = [_read_plain(*match.groups())] if match else []
    if not found:
        raise InputError(
            f"{text.strip()[:80]!r} is not an architecture. Expected a whole Genotype(...), a NAS-Bench-201 "
            "string such as |nor_conv_3x3~0|+|..., or text such as 'pnas: cell 2=sep_conv_3x3(0)+identity(1)'."
        )
    if any(other != found[0] for other in found):
        raise InputError(f"The text holds {len(found)} architectures that are not all the same. Keep one.")
    return found[0]


def write(space: str, edges: Sequence[Edge], omitted: Sequence[NodeKey]) -> str:
    if space in _CUSTOMARY:
        return _CUSTOMARY[space](edges, omitted)
    groups = []
    for group, members in groupby(edges, lambda edge: edge.group):
        nodes = groupby(members, lambda edge: edge.target)
        sums = (f"{target}=" + "+".join(f"{e.operation}({e.source})" for e in node) for target, node in nodes)
        groups.append(" ".join([group, *sums]))
    return f"{space}: {'; '.join(groups)}"


def _read_plain(space: str, body: str) -> Parsed:
    edges = [
        Edge(group.split()[0], int(target), int(source), operation)
        for group in body.split(";")
        for target, branches in re.findall(r"(\d+)=(\S+)", group)
        for operation, source in re.findall(r"(\w+)\((\d+)\)", branches)
    ]
    return space, edges, []


def _read_nb201(text: str) -> Parsed:
    edges = [
        Edge("cell", target, int(source), operation)
        for target, node in enumerate(text.split("+"), start=1)
        for operation, source in re.findall(r"(\w+)~(\d+)", node)
    ]
    if sorted((e.target, e.source) for e in edges) != [(t, s) for t in range(1, 4) for s in range(t)]:
        raise InputError(f"{text!r} is not a NAS-Bench-201 cell, which has the form |a~0|+|b~0|c~1|+|d~0|e~1|f~2|.")
    return "nb201", edges, []


def _write_nb201(edges: Sequence[Edge], omitted: Sequence[NodeKey]) -> str:
    nodes = groupby(edges, lambda edge: edge.target)
    return "+".join("|" + "|".join(f"{e.operation}~{e.source}" for e in node) + "|" for _, node in nodes)


def _assigned_genotypes(text: str) -> list[tuple[str, str]]:
    """Each name and its Genotype's arguments, if the text is Python. It is parsed and never run."""
    try:
        statements = ast.parse(text).body if "genotype" in text.lower() else []
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    assigned: list[tuple[str, str]] = []
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            value = ast.unparse(statement.value)
            call = _GENOTYPE.fullmatch(re.sub(r"^(\w+\.)+", "", value))
            if arguments := call[1] if call else dict(assigned).get(value):
                targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
                assigned += [(ast.unparse(target), arguments) for target in targets]
    return assigned


def _literal(node: ast.expr) -> Any:
    """A Python literal, where `range(...)` and `list(...)` count as literals too. Nothing is executed."""
    match node:
        case ast.Call(func=ast.Name(id="range"), args=bounds):
            return range(*map(ast.literal_eval, bounds))
        case ast.Call(func=ast.Name(id="list"), args=[inner]):
            return _literal(inner)
    return ast.literal_eval(node)


def _read_genotype(arguments: str) -> Parsed:
    edges: list[Edge] = []
    omitted: list[NodeKey] = []
    try:
        call = ast.parse("Genotype" + arguments, mode="eval").body
        assert isinstance(call, ast.Call)
        fields = dict(zip(_FIELDS, call.args, strict=False)) | {str(k.arg).lower(): k.value for k in call.keywords}
        if set(fields) != set(_FIELDS):
            raise ValueError(f"its fields are {', '.join(fields)}, not {', '.join(_FIELDS)}")
        for group in _GROUPS:
            pairs, concat = _literal(fields[group]), _literal(fields[f"{group}_concat"])
            if not pairs or len(pairs) % 2 or not all(isinstance(source, int) for _, source in pairs):
                raise ValueError(f"{group} needs two (operation, input) pairs for each node")
            edges += [Edge(group, 2 + i // 2, source, name.strip().lower()) for i, (name, source) in enumerate(pairs)]
            nodes = range(2, 2 + len(pairs) // 2)
            if not concat or any(node not in nodes for node in concat):
                raise ValueError(f"{group}_concat must name nodes from {nodes[0]} to {nodes[-1]}")
            omitted += [(group, node) for node in nodes if node not in concat]
    except (SyntaxError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"The Genotype cannot be read: {error}.") from error
    return "darts", edges, omitted


def _write_genotype(edges: Sequence[Edge], omitted: Sequence[NodeKey]) -> str:
    fields = []
    for group in _GROUPS:
        members = [edge for edge in edges if edge.group == group]
        concat = sorted({edge.target for edge in members if (group, edge.target) not in omitted})
        fields += [f"{group}={[(e.operation, e.source) for e in members]}", f"{group}_concat={concat}"]
    return f"Genotype({', '.join(fields)})"


_CUSTOMARY: dict[str, Callable[[Sequence[Edge], Sequence[NodeKey]], str]] = {
    "darts": _write_genotype,
    "nb201": _write_nb201,
}
