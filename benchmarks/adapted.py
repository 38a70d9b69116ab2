#!/usr/bin/env python3
"""Times LoRA against compiled transformers with peft, and distillation against the PyTorch peer.

    adapted.py                  both, and Llama 70B in NF4 against its plan
    adapted.py lora --no-peer

Each figure is the median of the steps after the first 3. It needs a GPU of 80 GB, torch, transformers and peft.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile

from program import HERE, PROGRAM, metrics_with, output_of

WARM_UP = 3
WORKLOADS = {"lora": "lora-8b-slice", "distill": "distill-1b", "nf4": "qlora-70b"}


def run_lockstep(name: str, settings: list[str]) -> dict[str, float]:
    recipe = HERE / "workloads" / f"{WORKLOADS[name]}.toml"
    plan = json.loads(output_of(PROGRAM, "plan", "--json", recipe, *settings))
    with tempfile.TemporaryDirectory() as scratch:
        output_of(PROGRAM, "train", recipe, f"run.dir={scratch}", *settings)
        steps = metrics_with("loss", scratch)
    seconds = statistics.median(line["step_s"] for line in steps[min(WARM_UP, len(steps) - 1) :])
    return {
        "tokens_per_s": round(steps[0]["tokens"] / seconds),
        "peak_gib": round(steps[-1]["peak_bytes"] / 2**30, 2),
        "planned_tokens_per_s": round(plan["tokens_per_s"]),
        "planned_gib": round(plan["peak_bytes"] / 2**30, 2),
        "loss": round(steps[-1]["loss"], 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for lockstep")
    parser.add_argument("--no-peer", action="store_true", help="measure lockstep alone")
    args = parser.parse_args()
    for name in args.workloads or WORKLOADS:
        ours = run_lockstep(name, args.set)
        print(f"{WORKLOADS[name]}\n  lockstep  {json.dumps(ours)}", flush=True)
        if name != "nf4" and not args.no_peer:
            line = output_of(sys.executable, HERE / "adapted_peer.py", name).splitlines()[-1]
            print(f"  peer      {line}\n  ratio     {ours['tokens_per_s'] / json.loads(line)['tokens_per_s']:.3f}")


if __name__ == "__main__":
    main()
