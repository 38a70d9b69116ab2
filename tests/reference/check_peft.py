#!/usr/bin/env python3
"""Trains adapters on reference models, exports them, and compares peft's loss with the run's. It needs peft.

python3 -m tests.reference.check_peft [CASE[:TARGET,...] ...]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import peft
import torch
import transformers

from tests.support.command import LOCKSTEP

HERE = Path(__file__).resolve().parent
WITHIN_PEFT = {  # the targets for families of which peft cannot adapt every linear layer
    "qwen3.5-moe": ".*(attn|shared_expert).*",
    "kimi-linear": r".*(attn|shared_experts|\.mlp\.).*",
    "nemotron-h": ".*(in_proj|[qkvo]_proj|shared_experts.*)",
    "nemotron-h-latent": ".*(in_proj|latent_proj)",
}
NAMES = sorted(path.parent.name for path in HERE.glob("*/config.json") if not path.parent.name.endswith("groups"))
CASES = [f"{name}:{WITHIN_PEFT[name]}" if name in WITHIN_PEFT else name for name in NAMES]
CASES += [r"kimi-linear:.*\.1\.(self_attn|.*shared).*", r"mixtral:.*layers\.1\..*"]
CASES += ["qwen3:q_proj,lm_head", r"qwen3:.*\.[02]\..*", r"qwen3-moe:.*\.1\.mlp\.experts\..*", "gpt-oss:down_proj"]
SEQUENCES, LENGTH = 8, 48


def lockstep(*words):
    return subprocess.run([LOCKSTEP, *map(str, words)], check=True, stdout=subprocess.PIPE, text=True).stdout


def loss_of(model, tokens):
    batch = torch.frombuffer(bytearray(tokens.read_bytes()[1024:]), dtype=torch.int16).long()
    batch = batch.unfold(0, LENGTH + 1, LENGTH)[:SEQUENCES]
    with torch.no_grad():
        logits = model.eval()(batch[:, :-1], use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten()).item()


def load(folder):
    options = dict(dtype=torch.float32, attn_implementation="eager", experts_implementation="eager")
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **options)


def check(case, scratch):
    name, _, targets = case.partition(":")
    base, tokens, run = HERE / name, HERE / name / "tokens.bin", scratch / "run"
    data = [f"data.seq_len={LENGTH}", f"data.global_batch={SEQUENCES}", "run.device=cpu"]
    lora = ["lora.rank=4", "lora.alpha=12", f"lora.targets={json.dumps((targets or 'all-linear').split(','))}"]
    recipe = [f"model.from={base}", f"data.train={tokens}", f"run.dir={run}", "run.steps=3", "optimizer.lr=0.01"]
    lockstep("train", *recipe, *data, *lora)
    ours = json.loads(lockstep("eval", "--json", run, *data, f"data.valid={tokens}", "eval.batches=1"))["loss"]
    lockstep("export", "--adapter", run, scratch / "adapter")
    lockstep("export", run, scratch / "merged")
    before = loss_of(load(base), tokens)
    adapted = loss_of(peft.PeftModel.from_pretrained(load(base), scratch / "adapter"), tokens)
    merged = loss_of(load(scratch / "merged"), tokens)
    print(f"{case}: base {before:.6f}, lockstep {ours:.6f}, peft {adapted:.6f}, merged {merged:.6f}", flush=True)
    return max(abs(adapted - ours), abs(merged - ours)) < 1e-5 and abs(before - ours) > 1e-3


if __name__ == "__main__":
    failed = []
    for chosen in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            failed += [] if check(chosen, Path(folder)) else [chosen]
    sys.exit(f"peft differs on {', '.join(failed)}" if failed else 0)
