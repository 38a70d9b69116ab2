#!/usr/bin/env python3
"""Trains gpt2-124m from the same weights on the same text with PyTorch, and with lockstep in bf16 and FP8.

    zcat /usr/share/dictd/gcide.dict.dz > gcide.txt
    curves.py gcide.txt curves.svg
    curves.py gcide.txt hybrid.svg --hybrid    a small Qwen3.5 in its place

Prints the validation losses, and draws them. One such run is noisy, so lockstep repeats its two from further initial
weights, and the mean gap between its precisions is printed too. The text may also be a .bin of GPT-2's ids. It needs a
GPU, torch and transformers.
"""

from __future__ import annotations

import argparse
import math
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from program import PROGRAM, metrics_with
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

STEPS, WARM_UP, EVERY, BATCH, LENGTH, VALID_BATCHES, LR = 300, 30, 20, 32, 1024, 4, 6e-4
GPT2 = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
HYBRID = {"vocab_size": 50257, "tie_word_embeddings": True, "num_hidden_layers": 4, "hidden_size": 512}
HYBRID |= {"intermediate_size": 1536, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 128}
HYBRID |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
Curve = dict[int, float]  # by step


def read_ids(path: Path) -> np.ndarray:
    if path.suffix == ".bin":
        return np.fromfile(path, np.uint16)
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    return np.array(tokenizer(path.read_text(errors="replace"), verbose=False).input_ids, np.uint16)


def split(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shuffles runs of the text, so that both programs can read theirs in order."""
    runs = np.random.default_rng(0).permutation(ids[: len(ids) // LENGTH * LENGTH].reshape(-1, LENGTH))
    held = VALID_BATCHES * BATCH + 1
    if len(runs) <= held + STEPS * BATCH:
        raise SystemExit(f"the text has {len(ids):,} tokens, and needs {(held + STEPS * BATCH + 1) * LENGTH:,}")
    return runs[held:].ravel(), runs[:held].ravel()


def learning_rate(step: int) -> float:
    """Linear warmup, and then a cosine decay to a tenth of the peak."""
    if step <= WARM_UP:
        return LR * step / WARM_UP
    return LR * (0.55 + 0.45 * math.cos(math.pi * (step - WARM_UP) / (STEPS - WARM_UP)))


def train_pytorch(model: PreTrainedModel, train: np.ndarray, valid: np.ndarray) -> Curve:
    def loss(ids: np.ndarray, batch: int) -> torch.Tensor:
        run = torch.from_numpy(ids[batch * BATCH * LENGTH : (batch + 1) * BATCH * LENGTH + 1].astype(np.int64)).cuda()
        with torch.autocast("cuda", torch.bfloat16):
            logits = model(run[:-1].view(BATCH, LENGTH), use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), run[1:])

    weights = list(model.cuda().parameters())
    groups = [
        {"params": [w for w in weights if w.dim() > 1], "weight_decay": 0.1},
        {"params": [w for w in weights if w.dim() == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)
    curve = {}
    for step in range(1, STEPS + 1):
        loss(train, step - 1).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(step)
        optimizer.step()
        optimizer.zero_grad()
        if step % EVERY == 0:
            with torch.no_grad():
                curve[step] = sum(loss(valid, batch).item() for batch in range(VALID_BATCHES)) / VALID_BATCHES
    return curve


def train_lockstep(folder: Path, precision: str) -> Curve:
    words = f"""run.precision={precision} run.steps={STEPS} data.seq_len={LENGTH} data.micro_batch={BATCH}
        data.shuffle=false optimizer.lr={LR} optimizer.warmup_steps={WARM_UP} eval.every={EVERY}
        eval.batches={VALID_BATCHES} checkpoint.every=0""".split()
    places = {"model.from": "model", "data.train": "train.bin", "data.valid": "valid.bin", "run.dir": precision}
    words += [f"{key}={folder / name}" for key, name in places.items()]
    subprocess.run([PROGRAM, "train", *words], check=True, stdout=subprocess.DEVNULL)
    return {line["step"]: line["valid_loss"] for line in metrics_with("valid_loss", folder / precision)}


def draw(curves: dict[str, Curve]) -> str:
    losses = [loss for curve in curves.values() for loss in curve.values()]
    low, high = math.floor(2 * min(losses)) / 2, math.ceil(2 * max(losses)) / 2

    def x(step: float) -> int:
        return round(50 + 530 * step / STEPS)

    def y(loss: float) -> float:
        return round(280 - 250 * (loss - low) / (high - low), 1)

    parts = ['<rect width="600" height="320" fill="white"/>', '<text x="10" y="16">Validation loss by step</text>']
    for loss in np.arange(low, high + 0.25, 0.5):
        parts += [f'<path d="M50 {y(loss)}H580" stroke="#ddd"/><text x="20" y="{y(loss) + 4}">{loss}</text>']
    parts += [f'<text x="{x(step)}" y="300" text-anchor="middle">{step}</text>' for step in range(0, STEPS + 1, 50)]
    styles = ['stroke="#aaa" stroke-width="5"', 'stroke="#0057b8"', 'stroke="#d95f02" stroke-dasharray="5 3"']
    for i, ((name, curve), style) in enumerate(zip(curves.items(), styles)):
        points = " ".join(f"{x(step)} {y(loss)}" for step, loss in curve.items())
        parts += [f'<path d="M{points}M420 {44 + 18 * i}h30" fill="none" {style}/>']
        parts += [f'<text x="458" y="{48 + 18 * i}">{name}</text>']
    size = 'viewBox="0 0 600 320" width="600" font-family="sans-serif" font-size="12" stroke-width="1.5"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def initial_model(seed: int, hybrid: bool) -> PreTrainedModel:
    torch.manual_seed(seed)
    kind, fields = ("qwen3_5_text", HYBRID) if hybrid else ("gpt2", GPT2)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **fields))


def train_in_both_precisions(seed: int, hybrid: bool, train: np.ndarray, valid: np.ndarray) -> tuple[Curve, Curve]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        initial_model(seed, hybrid).save_pretrained(folder / "model")
        train.tofile(folder / "train.bin")
        valid.tofile(folder / "valid.bin")
        bf16, fp8 = train_lockstep(folder, "bf16"), train_lockstep(folder, "fp8")
    print(f"seed {seed}: bf16 {bf16[STEPS]:.4f}, FP8 {fp8[STEPS]:.4f}, {fp8[STEPS] / bf16[STEPS] - 1:+.2%}", flush=True)
    return bf16, fp8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--seeds", type=int, default=5, choices=range(2, 100), metavar="N", help="5 by default")
    parser.add_argument("--hybrid", action="store_true", help="three blocks of Gated DeltaNet and one of attention")
    args = parser.parse_args()
    train, valid = split(read_ids(args.text))
    pairs = [train_in_both_precisions(seed, args.hybrid, train, valid) for seed in range(args.seeds)]
    gaps = [fp8[STEPS] / bf16[STEPS] - 1 for bf16, fp8 in pairs]
    error = statistics.stdev(gaps) / math.sqrt(len(gaps))
    print(f"FP8 against bf16: {statistics.mean(gaps):+.2%}, with a standard error of {error:.2%}", flush=True)
    peer = train_pytorch(initial_model(0, args.hybrid), train, valid)
    curves = {"PyTorch, bf16": peer, "Lockstep, bf16": pairs[0][0], "Lockstep, FP8": pairs[0][1]}
    for name, curve in curves.items():
        print(f"{name:15}", *(f"{loss:.4f}" for loss in curve.values()))
    args.picture.write_text(draw(curves))


if __name__ == "__main__":
    main()
