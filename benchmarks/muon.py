#!/usr/bin/env python3
"""Compares Lockstep's Muon with PyTorch's, or with AdamW on real text.

muon.py step               one update of a reference case beside PyTorch's and float64's; needs torch and safetensors
muon.py curves TEXT        validation losses of a small model on the bytes of a text, at several learning rates
"""

from __future__ import annotations

import argparse
import math
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from program import PROGRAM, ROOT, metrics_with

LR, DECAY = 0.01, 0.1
HELD_BYTES = 200_000


def lockstep(*words: str | Path) -> None:
    subprocess.run([PROGRAM, *words], check=True, stdout=subprocess.DEVNULL)


def orthogonalised(gradient: Any) -> Any:
    """Muon's iteration in float64."""
    if gradient.shape[0] > gradient.shape[1]:
        return orthogonalised(gradient.T).T
    x = gradient.double() / gradient.double().norm()
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return x


def compare_step(scratch: Path) -> None:
    import torch
    from safetensors.torch import load_file

    case = ROOT / "tests/reference/llama"
    words = f"optimizer.name=muon optimizer.lr={LR} optimizer.weight_decay={DECAY} optimizer.clip=0 run.steps=1"
    paths = [f"model.from={case}", f"data.train={case}/tokens.bin", f"run.dir={scratch}/run"]
    lockstep("train", case / "run.toml", *paths, *words.split(), "checkpoint.every=1", "run.precision=fp32")
    lockstep("export", scratch / "run", scratch / "after")
    gradients = load_file(case / "expected/gradients.safetensors")
    ours = load_file(scratch / "after/model.safetensors")
    steps = {}  # by matrix: ours, PyTorch's and the exact one
    for name, before in load_file(case / "model.safetensors").items():
        if not name.endswith("proj.weight"):
            continue
        weight = torch.nn.Parameter(before.float().clone())
        weight.grad = gradients[name]
        torch.optim.Muon([weight], lr=LR, weight_decay=DECAY, adjust_lr_fn="match_rms_adamw").step()
        exact = -LR * (DECAY * before.double() + 0.2 * math.sqrt(max(before.shape)) * orthogonalised(weight.grad))
        steps[name] = torch.stack([ours[name] - before, weight.detach() - before, exact]).flatten(1)
    steps["all together"] = torch.cat(list(steps.values()), dim=1)
    print(f"{'':45} ours from PyTorch's, ours from float64, PyTorch's from float64")
    for name, rows in steps.items():
        apart = ((rows[a] - rows[b]).norm() / rows[b].norm() for a, b in ((0, 1), (0, 2), (1, 2)))
        print(f"{name:45}", *(f"{share:18.3%}" for share in apart))


def compare_curves(text: Path, scratch: Path) -> None:
    data = text.read_bytes()
    (scratch / "train.txt").write_bytes(data[:-HELD_BYTES])
    (scratch / "valid.txt").write_bytes(data[-HELD_BYTES:])
    words = "model.from=tiny data.seq_len=256 data.micro_batch=16 run.steps=400 optimizer.warmup_steps=20".split()
    words += [f"data.train={scratch}/train.txt", f"data.valid={scratch}/valid.txt", "checkpoint.every=0"]
    for name in ("adamw", "muon"):
        for lr in (1e-3, 3e-3, 1e-2):
            run = scratch / f"{name}-{lr}"
            lockstep("train", *words, f"optimizer.name={name}", f"optimizer.lr={lr}", f"run.dir={run}")
            print(name, lr, *(f"{line['valid_loss']:.3f}" for line in metrics_with("valid_loss", run)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("step")
    parts.add_parser("curves").add_argument("text", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.part == "step":
            compare_step(Path(scratch))
        else:
            compare_curves(args.text, Path(scratch))


if __name__ == "__main__":
    main()
