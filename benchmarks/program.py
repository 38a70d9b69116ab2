"""Where the benchmarks find their files and the lockstep program, and how they run one."""

import os
import subprocess
import sys
from pathlib import Path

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
