#!/usr/bin/env python3
"""Trains a small GPT-2 on real text with a pretrained teacher and without, and prints the validation losses.

    hf download distilbert/distilgpt2 --local-dir teacher
    zcat /usr/share/dictd/gcide.dict.dz | head -c 16000000 | iconv -c -f utf-8 -t utf-8 > gcide.txt
    lockstep tokenize gcide.txt --tokenizer teacher --out tokens/gcide
    distill_text.py tokens/gcide teacher [KEY=VALUE ...]

Both runs start from the same weights and see the same batches. The sizes suit a CPU; the settings override them.
"""

import sys
import tempfile

from program import PROGRAM, metrics_with, output_of

STUDENT = (
    "model.from=gpt2-124m model.layers=2 model.hidden=128 model.heads=2 data.seq_len=128 data.micro_batch=2 "
    "data.global_batch=2 data.split=[0.9,0.1] run.steps=200 run.precision=fp32 optimizer.lr=3e-3 "
    "optimizer.warmup_steps=20 eval.every=100 eval.sequences=64 checkpoint.every=0 guard.check_every=0"
).split()


def validation_losses(*settings: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        output_of(PROGRAM, "train", *STUDENT, f"run.dir={scratch}", *settings)
        lines = metrics_with("valid_loss", scratch)
    return ", ".join(f"{line['valid_loss']:.4f} at step {line['step']}" for line in lines)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    tokens, teacher, *more = sys.argv[1:]
    shared = [f"data.train={tokens}", *(word for word in more if not word.startswith("distill."))]
    print("alone  ", validation_losses(*shared), flush=True)
    print("taught ", validation_losses(f"data.train={tokens}", f"distill.teacher={teacher}", *more))
