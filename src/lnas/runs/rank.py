"""One of the processes that `launch` starts: `python -m lnas.runs.rank <work file> <launcher's id>`."""

import os
import pickle
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from lnas.core import storage
from lnas.runs import terminal


def main(path: Path, launcher: int) -> None:
    def follow_launcher() -> None:
        """However it ends. Waiting on its pipe instead would block this process's imports on Windows."""
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(launcher)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        if path.parent.name.startswith(terminal.SCRATCH):  # It may hold the user's images.
            shutil.rmtree(path.parent, ignore_errors=True)
        os._exit(terminal.FAILED)

    threading.Thread(target=follow_launcher, daemon=True).start()
    # A terminal and SLURM signal every process. The launcher decides, and ends the ranks if it is to stop.
    for name in {"SIGINT", "SIGTERM", "SIGUSR2"} & set(dir(signal)):
        signal.signal(getattr(signal, name), signal.SIG_IGN)
    terminal.print_any_text()
    terminal.set_up_logging()
    folder = path.parent
    try:
        work, folder = pickle.loads(path.read_bytes())  # The launcher wrote it, in a folder that only it can write to.
        work()
    except (Exception, SystemExit) as error:
        status, message = terminal.explain(error, folder)
        storage.write_json(path.with_name(f"error-{os.environ['RANK']}.json"), {"status": status, "message": message})
        os._exit(status)  # An orderly exit would wait for the other ranks.


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
