#!/usr/bin/env python3
"""Compares lockstep's loss with transformers' for published weights, on real text, in fp32.

    check_pretrained.py [MODEL ...]

Needs torch and transformers, and downloads each model from the Hugging Face hub. The largest needs 20 GB.
"""

from __future__ import annotations

import json
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from check_reference import program
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM3-3B"]
TEXT = Path(__file__).parents[2] / "LICENSE"
BATCH, SEQ = 1, 512
SETTINGS = "eval.batches=0 run.precision=fp32"
TOLERANCE = 1e-4


def lockstep_loss(folder: str, ids: list[int]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        tokens = Path(scratch, "tokens.bin")
        header = struct.pack("<3i", 20240801, 7, len(ids)).ljust(1024, b"\0")
        tokens.write_bytes(header + struct.pack(f"<{len(ids)}I", *ids))
        words = [f"data.valid={tokens}", f"data.seq_len={SEQ}", f"data.global_batch={BATCH}", *SETTINGS.split()]
        return float(json.loads(subprocess.check_output([program(), "eval", folder, "--json", *words]))["loss"])


def check(name: str) -> bool:
    folder = snapshot_download(name, allow_patterns=["*.json", "*.txt", "model*.safetensors"])
    ids = AutoTokenizer.from_pretrained(folder).encode(TEXT.read_text() * 2)[: BATCH * SEQ + 1]
    batch = torch.tensor(ids).unfold(0, SEQ + 1, SEQ)
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()(batch[:, :-1]).logits
        theirs = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten()).item()
    ours = lockstep_loss(folder, ids)
    print(f"{name}: lockstep {ours:.7f}, transformers {theirs:.7f}, apart {abs(ours - theirs):.1e}")
    return abs(ours - theirs) <= TOLERANCE


if __name__ == "__main__":
    results = [check(name) for name in sys.argv[1:] or MODELS]
    sys.exit(0 if all(results) else 1)
