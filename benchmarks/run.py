"""Regenerate the figures in docs/performance.md: `python benchmarks/run.py [name ...]`."""

import subprocess
import sys
from pathlib import Path

ALL = [
    "topology",
    "stability",
    "peers",
    "validity",
    "models",
    "recovery",
    "harmonising",
    "hour",
    "forecast",
    "scale",
    "faults",
    "demo",
    "preset",
]

for name in sys.argv[1:] or ALL:
    print(f"\n## {name}\n\n| Measure | Value |\n|---|---|", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
