#!/usr/bin/env python3
"""Prints a cluster file for an H100 that runs eager PyTorch's kernels, with which to plan other software's runs.

    stock_kernels.py > stock_kernels.toml

Each efficiency is the time that a plan gives the kernel at an efficiency of 1, over the time measured, at llama-1b's
shapes. It needs a GPU, torch and triton.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton.testing import do_bench

SEQUENCES, LENGTH, WIDTH, FFN, VOCAB, HEADS = 4, 4096, 2048, 8192, 128256, 32
TOKENS = SEQUENCES * LENGTH
COPY_RATE, PRODUCT_RATE, HALF_RATE_LENGTH = 3000e9, 680e12, 1150  # as in dgx-h100.toml and plan/kernel_cost.cc


def values(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True)


def seconds(work: Callable[[], object]) -> float:
    return float(do_bench(work, return_mode="median")) / 1e3


def bandwidth_share(forward: Callable[[torch.Tensor], torch.Tensor], cols: int, passes: int) -> float:
    """The efficiency of forward and backward together, for which a plan counts `passes` over the input."""
    x = values(TOKENS, cols)
    gradient = torch.ones_like(forward(x))
    return passes * x.nbytes / COPY_RATE / seconds(lambda: torch.autograd.grad(forward(x), x, gradient))


def attention_backward_share() -> float:
    qkv = [values(SEQUENCES, HEADS, LENGTH, WIDTH // HEADS) for _ in range(3)]
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        out = functional.scaled_dot_product_attention(*qkv, is_causal=True)
    gradient = torch.randn_like(out)
    bound = 4 * TOKENS * (LENGTH + HALF_RATE_LENGTH) * WIDTH / PRODUCT_RATE
    return bound / seconds(lambda: torch.autograd.grad(out, qkv, gradient, retain_graph=True))


def main() -> None:
    targets = torch.randint(VOCAB, (TOKENS,), device="cuda")
    shares = {
        "attention_backward": attention_backward_share(),
        "norm": bandwidth_share(torch.nn.LayerNorm(WIDTH, device="cuda", dtype=torch.bfloat16), WIDTH, 5),
        "activation": bandwidth_share(lambda x: functional.gelu(x, approximate="tanh"), FFN, 5),
        "loss": bandwidth_share(lambda x: functional.cross_entropy(x.float(), targets), VOCAB, 2),
    }
    print(f"# By stock_kernels.py: {torch.cuda.get_device_name()}, PyTorch {torch.__version__}.")
    print("[device]\nepilogues = false\n\n[efficiency]")
    for kind, share in shares.items():
        print(f"{kind} = {share:.2f}")


if __name__ == "__main__":
    main()
