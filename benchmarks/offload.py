#!/usr/bin/env python3
"""Measures offloading on an H100 whose host has 128 GiB.

offload.py state          all of Llama 3 8B with its optimizer on the host, against llama-8b-slice without offloading
offload.py peer           the same model with PyTorch's FSDP2 and CPU offload
offload.py activations    llama-1b with and without

`state` and `peer` give the median of two steps after one.
"""

from __future__ import annotations

import argparse
import json
import sys

from compare import Measurement, describe, run_lockstep
from program import HERE, PROGRAM, output_of

SLICE, MICRO_STEPS = "llama-8b-slice", 32


def tflops(tokens_per_s: float, words: list[str]) -> float:
    plan = json.loads(output_of(PROGRAM, "plan", "--json", HERE / "workloads" / f"{SLICE}.toml", *words))
    return float(tokens_per_s * plan["flops"] / plan["tokens"] / 1e12)


def show(name: str, run: Measurement, *more: str) -> None:
    print(f"{name:12} {describe([run])}", *more, sep="; ", flush=True)


def state(layers: int, settings: list[str]) -> None:
    plain = run_lockstep(SLICE, [])
    base = tflops(plain.tokens_per_s, [])
    show("slice", plain, f"{base:.0f} TFLOP/s")
    words = f"""model.layers={layers} data.global_batch={MICRO_STEPS} run.steps=3
        memory.offload=optimizer memory.recompute=auto""".split()
    run = run_lockstep(SLICE, words + settings, warm_up=1)
    speed = tflops(run.tokens_per_s, words)
    show(f"{layers} blocks", run, f"{speed:.0f} TFLOP/s, {speed / base:.1%} of the slice's")


def peer(layers: int, recompute: int) -> None:
    options = f"--layers={layers} --micro-steps={MICRO_STEPS} --recompute={recompute}".split()
    line = json.loads(output_of(sys.executable, HERE / "fsdp_peer.py", SLICE, *options).splitlines()[-1])
    if "does_not_fit" in line:
        print(f"FSDP2 with {layers} blocks does not fit: {line['does_not_fit']}")
        return
    speed = line["tokens_per_s"]
    print(
        f"FSDP2 with {layers} blocks: {speed:,.0f} tokens/s, last loss {line['loss']:.3f}, {line['peak_gib']:.1f} GiB;",
        f"{tflops(speed, [f'model.layers={layers}']):.0f} TFLOP/s",
    )


def activations(settings: list[str]) -> None:
    plain = run_lockstep("llama-1b", [])
    show("plain", plain)
    run = run_lockstep("llama-1b", ["memory.offload=activations", *settings])
    assert plain.peak_gib and run.peak_gib
    saved = (plain.peak_gib - run.peak_gib) * 2**30 / 1e9
    show("offloaded", run, f"{saved:.2f} GB less, {run.tokens_per_s / plain.tokens_per_s - 1:+.1%} tokens/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("state", "peer", "activations"))
    parser.add_argument("--layers", type=int, default=32, help="fewer blocks, for both programs to fit")
    parser.add_argument("--recompute", type=int, default=16, help="how many of the peer's blocks recompute")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for the run that offloads")
    args = parser.parse_args()
    if args.part == "state":
        state(args.layers, args.set)
    elif args.part == "peer":
        peer(args.layers, args.recompute)
    else:
        activations(args.set)


if __name__ == "__main__":
    main()
