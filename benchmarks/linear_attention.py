#!/usr/bin/env python3
"""Times both passes of each recurrence in lockstep and in FLA, on a GPU. It needs torch and fla-core.

    linear_attention.py
    linear_attention.py kda --sequences 2

Lockstep's figure is the sum of its four kernels within a training step. FLA's is the sum of the kernels that its
forward and backward functions launch, so Python's time does not count. Both leave out the convolutions, the L2 norms
and the gates' activations.
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from program import PROGRAM, output_of
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

LENGTH, KEY_DIM, STEPS = 8192, 128, 10
KERNELS = ["prepare_chunks", "sweep", "sweep_back", "chunk_gradients"]


@dataclass(frozen=True)
class Mixer:
    model: str  # whose first block has it
    key_heads: int
    heads: int
    value_dim: int


MIXERS = {
    "gated-delta": Mixer("qwen3.5-4b", 16, 32, 128),
    "kda": Mixer("kimi-linear-48b-a3b", 32, 32, 128),
    "mamba2": Mixer("nemotron3-nano-30b-a3b", 8, 64, 64),
}


def lockstep_ms(mixer: Mixer, sequences: int) -> dict[str, float]:
    words = f"model.from={mixer.model} model.layers=1 model.vocab=32000 run.precision=bf16 data.seq_len={LENGTH}"
    table = output_of(
        PROGRAM, "bench", "kernels", *words.split(), f"data.micro_batch={sequences}", f"--repeats={STEPS}"
    )
    lines = [re.findall(rf"^ *([\d.]+) .*%  {name}\b", table, re.MULTILINE) for name in KERNELS]
    return {name: sum(map(float, times)) / STEPS for name, times in zip(KERNELS, lines)}


def fla_calls(name: str, sequences: int) -> dict[str, Callable[[], object]]:
    """Each of FLA's ways to run the mixer, forward and backward."""
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule
    from fla.ops.kda import chunk_kda
    from fla.ops.simple_gla import chunk_simple_gla, fused_chunk_simple_gla

    def draw(*shape: int) -> Tensor:
        return torch.randn(sequences, LENGTH, *shape, device="cuda")

    def both_passes(forward: Callable[..., tuple[Tensor, Tensor]], *inputs: Tensor, **options: object) -> Callable:
        leaves = [x.detach().requires_grad_() for x in inputs]
        return lambda: torch.autograd.grad(forward(*leaves, **options)[0], leaves, gradient)

    m = MIXERS[name]
    key_heads = m.heads if name == "mamba2" else m.key_heads  # these functions take no groups
    q, k = (F.normalize(draw(key_heads, KEY_DIM), dim=-1).bfloat16() for _ in range(2))
    v, gradient = (draw(m.heads, m.value_dim).bfloat16() for _ in range(2))
    beta = draw(m.heads).sigmoid().bfloat16()
    log_decay = F.logsigmoid(draw(m.heads, KEY_DIM) if name == "kda" else draw(m.heads)) / 16
    if name == "gated-delta":
        return {"chunk_gated_delta_rule": both_passes(chunk_gated_delta_rule, q, k, v, log_decay, beta)}
    if name == "kda":
        return {
            "chunk_kda": both_passes(chunk_kda, q, k, v, log_decay, beta),
            "chunk_kda, saving all": both_passes(chunk_kda, q, k, v, log_decay, beta, disable_recompute=True),
        }
    # On Hopper with Triton 3.4 to 3.7.0, chunk_simple_gla refuses a decay that depends on the token.
    return {
        "fused_chunk_simple_gla": both_passes(fused_chunk_simple_gla, q, k, v, log_decay),
        "chunk_simple_gla, fixed decay": both_passes(chunk_simple_gla, q, k, v, g_gamma=log_decay[0, 0].clone()),
    }


def kernel_ms(call: Callable[[], object]) -> float:
    for _ in range(3):  # the first tunes the kernels
        call()
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(STEPS):
            call()
        torch.cuda.synchronize()
    return sum(event.device_time_total for event in profiler.key_averages()) / STEPS / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mixers", nargs="*", default=list(MIXERS), help=", ".join(MIXERS))
    parser.add_argument("--sequences", type=int, nargs="+", default=[1, 4], help=f"of {LENGTH} tokens")
    args = parser.parse_args()
    for name in args.mixers:
        for sequences in args.sequences:
            ours = lockstep_ms(MIXERS[name], sequences)
            total = sum(ours.values())
            parts = ", ".join(f"{kernel} {ms:.3f}" for kernel, ms in ours.items())
            print(f"{name}, {sequences} x {LENGTH} tokens: lockstep {total:.3f} ms ({parts})", flush=True)
            for label, call in fla_calls(name, sequences).items():
                ms = kernel_ms(call)
                print(f"  FLA's {label}: {ms:.3f} ms, {ms / total:.2f} times as long", flush=True)
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
