"""The demo from an empty cache, its rerun, and --help."""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from common import command, report, seconds

with TemporaryDirectory() as folder:

    def timed(*arguments):
        return seconds(
            lambda: subprocess.run(
                command(*arguments), cwd=folder, check=True, capture_output=True
            ),
            1,
        )

    total = timed()
    stages = json.loads(Path(folder, "results/demo/run.json").read_text())["stages"]
    parts = {
        method: sum(stage["seconds"] for name, stage in stages.items() if name[0] == digit)
        for method, digit in {"TopoTxR": "1", "PD-DWI": "2", "QUS": "3"}.items()
    }
    parts["the rest"] = total - sum(parts.values())
    report(
        "The demo",
        f"{total:.0f} s: " + ", ".join(f"{name} {time:.0f}" for name, time in parts.items()),
    )
    report("An unchanged rerun", f"{timed():.1f} s")
    report("--help", f"{timed('--help'):.2f} s")
