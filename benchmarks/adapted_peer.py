#!/usr/bin/env python3
"""PyTorch's side of adapted.py. Prints one JSON line.

    adapted_peer.py lora       transformers with peft under autocast, with each block and the loss compiled
    adapted_peer.py distill    torch_peer.py's trainer, with a teacher in bf16 and both heads in one compiled loss

With --pause it waits for a line of input once it has compiled, so that peers can compile side by side.
"""

from __future__ import annotations

import argparse
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from peer_masters import MasterAdamW
from peer_model import Model
from peer_workloads import WORKLOADS, Workload
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

DEVICE = "cuda"
WARM_UP, STEPS = 3, 5
RANK, ALPHA = 16, 32
WEIGHT, TEMPERATURE = 0.5, 2.0
Step = Callable[[], Tensor]  # of the optimizer; returns the last loss


def lora_step(w: Workload) -> Step:
    import peft
    import transformers

    config = transformers.LlamaConfig(
        num_hidden_layers=w.layers,
        hidden_size=w.hidden,
        num_attention_heads=w.heads,
        num_key_value_heads=w.kv_heads,
        intermediate_size=w.ffn,
        vocab_size=w.vocab,
        max_position_embeddings=w.seq,
        use_cache=False,
    )
    base = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="sdpa")
    model = peft.get_peft_model(base, peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear"))
    for block in base.model.layers:
        block.compile()
    adapters = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(adapters, lr=1e-4, betas=(0.9, 0.95), weight_decay=0.1, fused=True)

    @torch.compile
    def loss_of(x: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(base.lm_head(x).flatten(0, 1).float(), targets.flatten())

    def step() -> Tensor:
        for _ in range(w.micro_steps):
            tokens = torch.randint(w.vocab, (w.micro_batch, w.seq + 1), device=DEVICE)
            with torch.autocast(DEVICE, torch.bfloat16):
                loss = loss_of(base.model(tokens[:, :-1]).last_hidden_state, tokens[:, 1:])
            (loss / w.micro_steps).backward()
        torch.nn.utils.clip_grad_norm_(adapters, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def distill_step(w: Workload, of_teacher: Workload) -> Step:
    student, teacher = Model(w), Model(of_teacher).bfloat16().requires_grad_(False)
    optimizer = MasterAdamW(student, torch.bfloat16)

    def last_state(model: Model, ids: Tensor) -> Tensor:
        x = model.embedding(ids)
        for block in model.blocks:
            x = block(x, *model.rope)
        return x

    @torch.compile
    def loss_of(x: Tensor, of_teacher: Tensor, targets: Tensor) -> Tensor:
        logits = F.linear(student.norm(x), student.head).flatten(0, 1).float()
        taught = F.linear(teacher.norm(of_teacher), teacher.head).flatten(0, 1).float()
        ours, theirs = (logits / TEMPERATURE).log_softmax(-1), (taught / TEMPERATURE).log_softmax(-1)
        divergence = F.kl_div(ours, theirs, reduction="batchmean", log_target=True)
        return (1 - WEIGHT) * F.cross_entropy(logits, targets.flatten()) + WEIGHT * TEMPERATURE**2 * divergence

    def step() -> Tensor:
        for _ in range(w.micro_steps):
            tokens = torch.randint(w.vocab, (w.micro_batch, w.seq + 1), device=DEVICE)
            with torch.no_grad():
                taught = last_state(teacher, tokens[:, :-1])
            loss = loss_of(last_state(student, tokens[:, :-1]), taught, tokens[:, 1:])
            (loss / w.micro_steps).backward()
        optimizer.step()
        return loss

    return step


def measure(name: str, pause: bool) -> dict[str, object]:
    with torch.device(DEVICE):
        if name == "lora":
            w = replace(WORKLOADS["llama-8b-slice"], micro_steps=4)
            step = lora_step(w)
        else:
            w = replace(WORKLOADS["llama-1b"], micro_batch=2)
            step = distill_step(w, replace(w, layers=28, hidden=3072, heads=24, head_dim=128))
    seconds = []
    for number in range(WARM_UP + STEPS):
        if pause and number == 1:
            torch.cuda.empty_cache()
            input("compiled\n")
        start = time.perf_counter()
        loss = step().item()  # waits for the whole step: the stream is in order
        seconds.append(time.perf_counter() - start)
    return {
        "tokens_per_s": round(w.seq * w.micro_batch * w.micro_steps / statistics.median(seconds[WARM_UP:])),
        "peak_gib": round(torch.cuda.max_memory_allocated() / 2**30, 2),
        "loss": round(loss, 3),
        "torch": torch.__version__,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", choices=("lora", "distill"))
    parser.add_argument("--pause", action="store_true")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch._dynamo.config.automatic_dynamic_shapes = False  # the teacher's blocks get kernels for their own sizes
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION], set_priority=True):
        print(json.dumps(measure(args.workload, args.pause)))
