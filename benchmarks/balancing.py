#!/usr/bin/env python3
"""Trains a small MoE on a text with each load-balancing method, and prints how even the load ends.

    zcat /usr/share/dictd/gcide.dict.dz > gcide.txt
    balancing.py gcide.txt [key=value ...]

Each figure is a mean over the routers and the last 20 steps. A load of 1 is even.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import tempfile
from typing import Any

from program import PROGRAM, metrics_with

BASE = """model.from=tiny model.experts=16 model.expert_ffn=64 model.router_aux_loss_coef=0 data.seq_len=128
    data.micro_batch=16 run.steps=300 optimizer.lr=3e-3 optimizer.warmup_steps=20 checkpoint.every=0"""
METHODS = [
    "",
    "model.router_aux_loss_coef=0.02",
    "model.router_bias_rate=0.01",
    "model.router=sigmoid",
    "model.router=sigmoid model.router_aux_loss_coef=0.02",
    "model.router=sigmoid model.router_bias_rate=0.01",
    "model.router_z_loss_coef=0.001",
]


def last_steps(words: list[str]) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([PROGRAM, "train", *words, f"run.dir={scratch}"], check=True, stdout=subprocess.DEVNULL)
        return metrics_with("loss", scratch)[-20:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text")
    parser.add_argument("settings", nargs="*")
    args = parser.parse_args()
    print("busiest  idlest   loss  method")
    for method in METHODS:
        steps = last_steps([*BASE.split(), f"data.train={args.text}", *method.split(), *args.settings])
        most, least = (
            statistics.mean(load for step in steps for load in step[key])
            for key in ("expert_load_max", "expert_load_min")
        )
        loss = statistics.mean(step["loss"] for step in steps)
        print(f"{most:7.2f} {least:7.2f} {loss:6.3f}  {method or 'none'}", flush=True)


if __name__ == "__main__":
    main()
