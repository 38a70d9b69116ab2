#!/usr/bin/env python3
"""Trains a workload's model, made deeper, with PyTorch's FSDP2 and its CPU offload. Prints one JSON line.

    fsdp_peer.py llama-8b-slice --layers 32 --micro-steps 32 --recompute 16

The model is torch_peer.py's. Weights stay on the device for a whole step, and gradients are summed there in fp32, so
each crosses the link once. If either memory runs out, the line has only "does_not_fit".
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import re
import statistics
import threading
import time
from pathlib import Path
from typing import Any, NoReturn

import torch
from peer_model import Model
from peer_workloads import WORKLOADS, Workload
from torch.distributed import HashStore, init_process_group
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy, fully_shard
from torch.nn.attention import SDPBackend, sdpa_kernel

SPARE_GIB = 3  # with less, the kernel may kill any process


def give_up(why: str) -> NoReturn:
    print(json.dumps({"does_not_fit": why}), flush=True)
    os._exit(0)


def available_gib() -> float:
    return int(re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[0]) / 2**20


def watch_host_memory(at_start: float) -> NoReturn:
    while available_gib() > SPARE_GIB:
        time.sleep(0.02)
    give_up(f"it needs more than the {at_start - SPARE_GIB:.0f} GiB that the host can spare")


def shard(w: Workload, recomputed: int, device: str) -> Any:
    init_process_group("cpu:gloo,cuda:nccl" if device == "cuda" else "gloo", store=HashStore(), rank=0, world_size=1)
    with torch.device(device):
        model = Model(w)
    for i in range(recomputed):
        model.blocks[i] = checkpoint_wrapper(model.blocks[i], preserve_rng_state=False)
    mesh = init_device_mesh(device, (1,))
    for module in (*model.blocks, model):
        fully_shard(
            module,
            mesh=mesh,
            reshard_after_forward=False,
            mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32, cast_forward_inputs=False),
            offload_policy=CPUOffloadPolicy(pin_memory=device == "cuda"),
        )
    return model


def measure(w: Workload, recomputed: int, steps: int) -> dict[str, float]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    model = shard(w, recomputed, device)
    masters = list(model.parameters())
    optimizer = torch.optim.AdamW(masters, lr=1e-4, betas=(0.9, 0.95), weight_decay=0.1, fused=True)
    seconds = []
    for _ in range(1 + steps):
        start = time.perf_counter()
        for left in reversed(range(w.micro_steps)):
            model.set_requires_gradient_sync(left == 0)
            model.set_reshard_after_backward(left == 0)
            with sdpa_kernel([SDPBackend.CUDNN_ATTENTION if device == "cuda" else SDPBackend.FLASH_ATTENTION]):
                loss = model(torch.randint(w.vocab, (w.micro_batch, w.seq + 1), device=device))
                (loss / w.micro_steps).backward()
        torch.nn.utils.clip_grad_norm_(masters, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        last_loss = loss.item()
        seconds.append(time.perf_counter() - start)
    return {
        "tokens_per_s": w.seq * w.micro_batch * w.micro_steps / statistics.median(seconds[1:]),
        "loss": last_loss,
        "peak_gib": torch.cuda.max_memory_allocated() / 2**30,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--layers", type=int, required=True)
    parser.add_argument("--micro-steps", type=int, required=True)
    parser.add_argument("--recompute", type=int, default=0, help="how many blocks recompute their activations")
    parser.add_argument("--steps", type=int, default=2, help="how many are timed, after one")
    args = parser.parse_args()
    w = dataclasses.replace(WORKLOADS[args.workload], layers=args.layers, micro_steps=args.micro_steps)
    threading.Thread(target=watch_host_memory, args=(available_gib(),), daemon=True).start()
    try:
        print(json.dumps(measure(w, args.recompute, args.steps)))
    except torch.OutOfMemoryError:
        give_up("the device's memory ran out")


if __name__ == "__main__":
    main()
