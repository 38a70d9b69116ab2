"""Trains each architecture a little, exports it, and has transformers give lockstep's loss and generate.

Needs torch and transformers. Run it from the repository's root: python3 -m tests.checkpoint.check_export
"""

import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from tests.reference.check_reference import program, read_steps, run

TEXT = Path(__file__).parents[2] / "LICENSE"
SHAPE = "model.layers=2 model.hidden=64 model.heads=4 model.ffn=96 model.vocab=256"
HYBRID = "model.layers=4 model.head_dim=32 model.linear_heads=4 model.linear_key_heads=2 model.linear_key_dim=16"
MODELS = [
    "gpt2-124m",
    "llama3-1b model.kv_heads=2",
    "llama3-8b model.kv_heads=1 model.rope_theta=1234",
    "tiny model.hidden=50 model.head_dim=16",
    "qwen2.5-0.5b",
    "qwen3-0.6b model.kv_heads=2 model.head_dim=32",
    "mixtral-8x7b model.kv_heads=2 model.expert_ffn=32",
    "qwen3-30b-a3b model.kv_heads=2 model.experts=16 model.expert_ffn=32 model.dense_layers=1",
    "qwen3-30b-a3b model.kv_heads=2 model.experts=4 model.expert_ffn=32 model.top_k=1",
    "qwen3-30b-a3b model.kv_heads=2 model.experts=16 model.expert_ffn=32 model.shared_experts=1 "
    "model.router=sigmoid model.router_bias_rate=0.01",
    "tests/reference/llama-yarn model.hidden=48 model.layers=4 model.ffn=64 model.vocab=257",
    "tests/reference/mistral model.hidden=48 model.layers=4 model.ffn=64 model.vocab=257",
    "smollm3-3b model.layers=5",
    "olmo3-7b model.layers=5 model.window=24",
    "gemma3-4b model.layers=7 model.kv_heads=2 model.head_dim=32 model.window=24",
    "qwen1.5-moe-a2.7b model.experts=8 model.expert_ffn=32",
    "gpt-oss-20b model.kv_heads=2 model.experts=8 model.expert_ffn=32 model.window=24",
    "glm4.5 model.kv_heads=2 model.experts=16 model.expert_ffn=32 model.dense_layers=1 model.router_bias_rate=0.01",
    "deepseek-v3 model.experts=16 model.expert_ffn=32 model.dense_layers=1 model.kv_latent=24 model.q_latent=0",
    "kimi-k2 model.experts=16 model.expert_ffn=32 model.kv_latent=24 model.q_latent=32 model.mtp_layers=1",
    f"qwen3.5-4b {HYBRID}",
    f"qwen3.5-35b-a3b {HYBRID} model.experts=16 model.expert_ffn=32",
    f"qwen3-next-80b-a3b {HYBRID} model.experts=16 model.expert_ffn=32",
    "kimi-linear-48b-a3b model.layers=4 model.linear_heads=2 model.experts=16 model.expert_ffn=32 model.kv_latent=24",
    f"nemotron3-nano-30b-a3b {HYBRID} model.layers=6 model.experts=16 model.expert_ffn=32",
    "gpt2-124m model.mup_base_hidden=16",
    "gemma3-4b model.kv_heads=2 model.head_dim=32 model.mup_base_hidden=16",
    "mixtral-8x7b model.kv_heads=2 model.expert_ffn=32 model.mup_base_hidden=16 optimizer.name=muon",
]
BATCH, SEQ, STEPS = 4, 128, 10
TOLERANCE = 1e-5


def difference(name, scratch):
    words = f"{SHAPE} model.from={name} data.seq_len={SEQ} data.global_batch={BATCH} data.shuffle=false"
    train = [program(), "train", *words.split(), f"data.train={TEXT}", f"run.dir={scratch}", "run.precision=fp32"]
    run([*train, f"run.steps={STEPS + 1}", f"checkpoint.every={STEPS}", "optimizer.lr=1e-2"])
    run([program(), "export", f"{scratch}/checkpoints/step-{STEPS:08}", f"{scratch}/out", "--shard-size=200KB"])
    model, report = AutoModelForCausalLM.from_pretrained(f"{scratch}/out", output_loading_info=True)
    report["unexpected_keys"] = [] if "mtp_layers" in name else report["unexpected_keys"]  # transformers has no MTP
    assert not any(report.values()), report
    ids = torch.tensor(list(TEXT.read_bytes()))[STEPS * BATCH * SEQ :].unfold(0, SEQ + 1, SEQ)[:BATCH]
    assert model.generate(ids[:1, :8], max_new_tokens=8).shape == (1, 16)
    loss = torch.nn.functional.cross_entropy(model(ids[:, :-1]).logits.transpose(1, 2), ids[:, 1:])
    return abs(loss.item() / read_steps(Path(scratch))[-1]["loss"] - 1)


def main():
    worst = 0.0
    for name in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            found = difference(name, scratch)
        print(f"{name}: the losses differ by {found:.1e}")
        worst = max(worst, found)
    return 0 if worst <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
