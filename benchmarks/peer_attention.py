#!/usr/bin/env python3
"""The PyTorch peer's causal attention, with a window and sinks, on cuDNN, FlashAttention-2 or FlexAttention.

As a script, it times both passes of each kernel at a workload's shapes, so that the workload can name the fastest.

    peer_attention.py gpt-oss-slice gemma3-slice
"""

from __future__ import annotations

import argparse
import functools
import itertools
from collections.abc import Callable
from typing import Any, get_args

import torch
import torch.nn.functional as F
from peer_workloads import WORKLOADS, AttentionKernel, Workload
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention

aten = torch.ops.aten


@functools.cache
def mask_for(kernel: AttentionKernel, length: int, window: int, device: torch.device) -> Any:
    """FlexAttention's block mask, or for a window the bias that cuDNN needs. Blocks share one."""

    def sees(_sequence: Any, _head: Any, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (key > query - window) if window else key <= query

    if kernel == "flex":
        return create_block_mask(sees, None, None, length, length, device)
    if kernel == "flash" or not window:
        return None
    at = torch.arange(length, device=device)
    return torch.where(sees(0, 0, at[:, None], at), 0, -torch.inf).bfloat16()[None, None]


def fold_sinks(out: Tensor, lse: Tensor, sinks: Tensor | None) -> tuple[Tensor, Tensor]:
    """The output and the log-sum-exp once each head's sink has joined its softmax."""
    if sinks is None:
        return out, lse
    joined = torch.logaddexp(lse, sinks.float()[:, None])
    return (out * (lse - joined).exp()[..., None]).to(out.dtype), joined


def sinks_gradient(grad: Tensor, out: Tensor, lse: Tensor, sinks: Tensor | None) -> Tensor | None:
    if sinks is None:
        return None
    shares = (sinks.float()[:, None] - lse).exp()
    return -(shares * (grad.float() * out).sum(-1)).sum((0, 2)).to(sinks.dtype)


class Cudnn(torch.autograd.Function):
    """A fused backward kernel needs no change for sinks, if it is given the results of fold_sinks."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None, bias: Tensor | None) -> Tensor:
        results = aten._scaled_dot_product_cudnn_attention(q, k, v, bias, True, 0.0, True)
        out, lse = fold_sinks(results[0], results[1].flatten(2), sinks)
        ctx.save_for_backward(q, k, v, out, lse, sinks, bias, results[6], results[7])
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, out, lse, sinks, bias, seed, offset = ctx.saved_tensors
        dq, dk, dv = aten._scaled_dot_product_cudnn_attention_backward(
            grad, q, k, v, out, lse[..., None], seed, offset, bias, None, None, q.size(2), k.size(2), 0.0, True
        )
        return dq, dk, dv, sinks_gradient(grad, out, lse, sinks), None


class Flash(torch.autograd.Function):
    """As Cudnn. These kernels take a token's heads together."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None, window: int) -> Tensor:
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
        length, ctx.left = q.size(1), window - 1
        results = aten._flash_attention_forward(
            q, k, v, None, None, length, length, 0.0, True, False, window_size_left=ctx.left, window_size_right=0
        )
        out, lse = fold_sinks(results[0].transpose(1, 2), results[1], sinks)
        ctx.save_for_backward(q, k, v, out, lse, sinks, results[2], results[3])
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, out, lse, sinks, seed, offset = ctx.saved_tensors
        dq, dk, dv = aten._flash_attention_backward(
            *(grad.transpose(1, 2), q, k, v, out.transpose(1, 2), lse),
            *(None, None, q.size(1), q.size(1), 0.0, True, seed, offset),
            window_size_left=ctx.left,
            window_size_right=0,
        )
        return dq.transpose(1, 2), dk.transpose(1, 2), dv.transpose(1, 2), sinks_gradient(grad, out, lse, sinks), None


class Attention(nn.Module):
    """From [sequences, tokens, heads, width] to [sequences, tokens, heads * width]."""

    def __init__(self, w: Workload, window: int, kernel: AttentionKernel | None = None) -> None:
        super().__init__()
        self.window, self.kernel = window, kernel or (w.window_kernel if window else w.full_kernel)
        self.mask = mask_for(self.kernel, w.seq, window, torch.get_default_device())
        self.sinks = nn.Parameter(torch.zeros(w.heads)) if w.family == "gpt-oss" else None

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
        grouped = q.size(1) != k.size(1)
        if self.kernel == "flex":
            wanted = AuxRequest(lse=self.sinks is not None)
            out, aux = flex_attention(q, k, v, block_mask=self.mask, enable_gqa=grouped, return_aux=wanted)
            out, _ = fold_sinks(out, aux.lse, self.sinks)
        elif self.kernel == "flash":
            out = Flash.apply(q, k, v, self.sinks, self.window)
        elif self.window or self.sinks is not None:
            out = Cudnn.apply(q, k, v, self.sinks, self.mask)
        else:
            out = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=grouped)
        return out.transpose(1, 2).flatten(2)


def both_passes(w: Workload, window: int, kernel: AttentionKernel) -> Callable[[], object]:
    torch.compiler.reset()
    with torch.device("cuda"):
        attend = torch.compile(Attention(w, window, kernel).bfloat16(), fullgraph=True)
        inputs = [
            torch.randn(w.micro_batch, w.seq, heads, w.head_dim, dtype=torch.bfloat16, requires_grad=True)
            for heads in (w.heads, w.kv_heads, w.kv_heads)
        ]
    grad = torch.randn_like(inputs[0]).flatten(2)
    return lambda: torch.autograd.grad(attend(*inputs), [*inputs, *attend.parameters()], grad)


def main() -> None:
    from triton.testing import do_bench

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="+", choices=[name for name, w in WORKLOADS.items() if not w.latents])
    for name in parser.parse_args().workloads:
        w = WORKLOADS[name]
        for window, kernel in itertools.product(sorted({0, w.window}), get_args(AttentionKernel)):
            with sdpa_kernel([SDPBackend.CUDNN_ATTENTION]):
                ms = do_bench(both_passes(w, window, kernel), return_mode="median")
            print(f"{name}, window {window or 'none'}, {kernel}: {ms:.2f} ms", flush=True)


if __name__ == "__main__":
    main()
