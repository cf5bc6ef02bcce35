"""How much memory this process can still get."""

from collections.abc import Iterator
from pathlib import Path

import psutil

from lnas.core.errors import InputError


def available() -> int:
    """In bytes, within the limits of a container, a cluster's job and `ulimit -v`."""
    rooms, process = [psutil.virtual_memory().available], psutil.Process()
    if psutil.LINUX:
        rooms += cgroup_rooms(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            rooms.append(limit - process.memory_info().vms)
    return max(0, int(min(rooms)))


def cgroup_rooms(membership: Path, root: Path) -> Iterator[int]:
    """What is left under each limit above this process. Cached files give way, so they do not count as used."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            limit_name, used_name = ("memory.limit_in_bytes", "total_rss") if controllers else ("memory.max", "anon")
            for path in (own := Path(group.lstrip("/")), *own.parents):
                limit, usage = (root / controllers / path / name for name in (limit_name, "memory.stat"))
                if limit.exists() and (text := limit.read_text().strip()) != "max":
                    used = dict(map(str.split, usage.read_text().splitlines() if usage.exists() else []))
                    yield int(text) - int(used.get(used_name, 0))


def amount(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def require(size: int, what: str, advice: str) -> None:
    if size > (room := available()):
        raise InputError(f"{what} would take {amount(size)} of memory, and {amount(room)} is free. {advice}")
