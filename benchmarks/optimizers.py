#!/usr/bin/env python3
"""Compares the optimizers, and the compression of gradients. Further key=value words go to every run.

optimizers.py steps           gpt2-124m's mean step at 524,288 tokens, and the state's bytes; needs a GPU
optimizers.py target TEXT     time and tokens to a validation loss on a text's bytes, at the best rate; needs a GPU
optimizers.py network TEXT    the same for a tiny model on two hosts of the test cluster; needs root
"""

from __future__ import annotations

import argparse
import dataclasses
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from program import HERE, PROGRAM, ROOT, metrics_with, output_of

HELD_BYTES = 200_000
WARM_UP_STEPS = 2  # the first factorises everything, and the second captures CUDA graphs


@dataclasses.dataclass
class Race:
    words: str
    rates: Sequence[float]
    target: float  # a validation loss


# The low rank is a quarter of the width, as in GaLore's paper.
RACES = {
    "target": Race(
        "model.from=tiny model.layers=6 model.hidden=512 model.heads=8 model.kv_heads=8 model.head_dim=64 "
        "model.ffn=1536 data.seq_len=512 data.global_batch=64 data.micro_batch=64 run.steps=500 "
        "optimizer.warmup_steps=50 optimizer.rank=128 eval.every=10 eval.sequences=128",
        (3e-4, 1e-3, 3e-3, 1e-2, 3e-2),
        1.4,
    ),
    "network": Race(
        "model.from=tiny model.layers=2 model.hidden=64 model.ffn=192 data.seq_len=64 data.global_batch=16 "
        "data.micro_batch=8 run.steps=600 optimizer.warmup_steps=20 eval.every=10 eval.sequences=32 run.threads=1",
        (1e-3, 3e-3, 1e-2),
        2.2,
    ),
}
OPTIMIZERS = {
    "AdamW": "",
    "AdamW, FP8 moments": "optimizer.moments=fp8",
    "Muon": "optimizer.name=muon",
    "Shampoo": "optimizer.name=shampoo",
    "SOAP": "optimizer.name=soap",
    "GaLore": "optimizer.name=galore",
    "APOLLO": "optimizer.name=apollo",
    "DeMo": "optimizer.name=demo",
}
COMPRESSORS = {"Plain": "", "PowerSGD": "parallel.compression=powersgd", "DeMo": "optimizer.name=demo"}


def train(run: Path, words: Sequence[str], launcher: Sequence[str] = ()) -> list[dict]:
    output_of(*launcher, PROGRAM, "train", *words, f"run.dir={run}", "checkpoint.every=0")
    return metrics_with("step_s", run)


def compare_steps(names: Sequence[str], more: Sequence[str], scratch: Path) -> None:
    print("| Optimizer | First step, s | Later steps, s | Over the first row's | Bytes a weight, with the masters |")
    print("|---|---|---|---|---|")
    baseline = 0.0
    for name in names or OPTIMIZERS:
        words = [str(HERE / "workloads/gpt2-124m.toml"), "data.global_batch=512", "run.steps=22"]
        seconds = [line["step_s"] for line in train(scratch / name, [*words, *OPTIMIZERS[name].split(), *more])]
        setup = metrics_with("setup", scratch / name)[0]["setup"]
        mean = statistics.mean(seconds[WARM_UP_STEPS:])
        baseline = baseline or mean
        state = setup["memory"]["optimizer"] / setup["parameters"]
        print(f"| {name} | {seconds[0]:.2f} | {mean:.3f} | {mean / baseline:.3f} | {state:.3f} |", flush=True)


def race(
    contenders: dict[str, str], words: Sequence[str], args: argparse.Namespace, launcher: Sequence[str], scratch: Path
) -> None:
    """Each contender has the same rates, and is shown at the one that takes the fewest tokens, or ends lowest."""
    course = RACES[args.part]
    target = args.target or course.target
    print("| Method | Rate | Tokens | Seconds | Last loss | Bytes between hosts, a step |\n|---|---|---|---|---|---|")
    for name in args.only or contenders:
        rows = []
        for rate in args.rates or course.rates:
            run = scratch / f"{name}-{rate}".replace(" ", "")
            steps = train(
                run, [*course.words.split(), *words, *contenders[name].split(), f"optimizer.lr={rate}"], launcher
            )
            losses = metrics_with("valid_loss", run)
            last = losses[-1]["valid_loss"]
            reached = next((line["step"] for line in losses if line["valid_loss"] <= target), 0)
            seconds = sum(line["step_s"] for line in steps[WARM_UP_STEPS:reached])
            cost = f"{steps[reached - 1]['tokens']:,} | {seconds:.1f}" if reached else "Not reached | "
            row = f"| {name} | {rate} | {cost} | {last:.3f} | {steps[-1]['bytes_between_nodes']:,} |"
            rows.append((reached or len(steps) + 1, last, row))
        print(min(rows)[-1], flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["steps", "target", "network"])
    parser.add_argument("words", nargs="*", metavar="TEXT or key=value")
    parser.add_argument("--only", action="append", help="a row's name")
    parser.add_argument("--rate", dest="rates", type=float, action="append", help="in place of the usual ones")
    parser.add_argument("--target", type=float, help="the validation loss")
    parser.add_argument("--link", default="100mbit", help="the rate of each host's link")
    args = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if args.part == "steps":
            return compare_steps(args.only, args.words, scratch)
        if not args.words:
            parser.error(f"{args.part} needs a text")
        data = Path(args.words[0]).read_bytes()
        (scratch / "train.txt").write_bytes(data[:-HELD_BYTES])
        (scratch / "valid.txt").write_bytes(data[-HELD_BYTES:])
        words = [f"data.train={scratch}/train.txt", f"data.valid={scratch}/valid.txt", *args.words[1:]]
        if args.part == "target":
            race(OPTIMIZERS, words, args, (), scratch)
        else:
            # A link's usual burst would let most of so small a gradient pass at once.
            cluster = ["env", "CLUSTER_BURST=16kb", str(ROOT / "tests/support/cluster.sh"), "1,1", args.link]
            race(COMPRESSORS, words, args, cluster, scratch)


if __name__ == "__main__":
    main()
