#!/usr/bin/env python3
"""Trains a dense model and an MoE on a text's bytes, in bf16 and in FP8 with block scaling, and prints the gaps.

    zcat /usr/share/dictd/gcide.dict.dz > gcide.txt
    block_scaling.py gcide.txt [key=value ...]

The two runs of a seed have the same initial weights and batches. It needs a GPU.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile

from program import PROGRAM, metrics_with, output_of

BASE = """model.from=tiny model.layers=6 model.hidden=512 model.heads=8 model.kv_heads=4 model.ffn=1536
    data.seq_len=512 data.micro_batch=32 data.split=0.98,0.02 run.steps=800 optimizer.lr=1e-3 optimizer.warmup_steps=80
    checkpoint.every=0"""
MODELS = {
    "dense": "",
    "experts": "model.experts=8 model.top_k=2 model.expert_ffn=512 model.router_aux_loss_coef=0.01",
}
PRECISIONS = ["run.precision=bf16", "run.precision=fp8 run.fp8_scaling=block"]
SEEDS = 3


def final_loss(words: list[str]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        output_of(PROGRAM, "train", *words, f"run.dir={scratch}")
        return float(metrics_with("valid_loss", scratch)[-1]["valid_loss"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    args = parser.parse_args()
    for name, model in MODELS.items():
        gaps = []
        for seed in range(SEEDS):
            words = [*f"{BASE} {model} run.seed={seed}".split(), f"data.train={args.text}", *args.settings]
            bf16, fp8 = (final_loss([*words, *precision.split()]) for precision in PRECISIONS)
            gaps.append(fp8 / bf16 - 1)
            print(f"{name}, seed {seed}: bf16 {bf16:.4f}, FP8 {fp8:.4f}, {gaps[-1]:+.2%}", flush=True)
        print(f"{name}: {statistics.mean(gaps):+.2%} on average", flush=True)


if __name__ == "__main__":
    main()
