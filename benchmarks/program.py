"""Where the benchmarks find their files and the lockstep program, and how they run it and read its metrics."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
PROGRAM = os.environ.get("LOCKSTEP", str(ROOT / "build/lockstep"))


def output_of(*command: str | Path, on_cpu: bool = False) -> str:
    """Ends the benchmark if the command fails."""
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": ""} if on_cpu else None
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def metrics_with(field: str, run: str | Path) -> list[dict[str, Any]]:
    """The lines of a run's metrics.jsonl that have this field."""
    lines = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if field in line]
