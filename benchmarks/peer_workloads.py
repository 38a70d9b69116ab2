"""The shapes and batches of workloads/*.toml, as the PyTorch peer takes them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

AttentionKernel = Literal["cudnn", "flash", "flex"]


@dataclass(frozen=True)
class Latents:
    """The widths of multi-head latent attention (MLA). A key is a head's `head_dim` and then `rotary`."""

    q: int
    kv: int
    rotary: int


@dataclass(frozen=True)
class DeltaHeads:
    """The heads of Gated DeltaNet, which the blocks have that are not the last of their period."""

    keys: int
    values: int
    width: int


@dataclass(frozen=True)
class Workload:
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    ffn: int
    vocab: int
    seq: int
    micro_batch: int
    micro_steps: int
    tied: bool = True
    family: Literal["llama", "gpt2", "deepseek", "gpt-oss", "gemma", "qwen3.5"] = "llama"
    experts: int = 0
    top_k: int = 0
    shared_experts: int = 0
    groups: tuple[int, int] = (1, 1)  # of experts: how many there are, and in how many a token may choose
    dense_ffn: int = 0  # makes the first block a dense MLP of this width
    latents: Latents | None = None
    delta: DeltaHeads | None = None
    window: int = 0
    period: int = 1  # the last of so many blocks has no window
    full_kernel: AttentionKernel = "cudnn"  # the fastest by peer_attention.py, as is the next
    window_kernel: AttentionKernel = "flex"

    def window_of(self, layer: int) -> int:
        return self.window if (layer + 1) % self.period else 0

    def delta_of(self, layer: int) -> DeltaHeads | None:
        return self.delta if (layer + 1) % self.period else None

    def flops_per_token(self) -> float:
        """Matrix work of forward and backward, with attention counted as causal (half the square) or by its window."""
        key = self.head_dim + (self.latents.rotary if self.latents else 0)
        if m := self.latents:
            attention = self.hidden * (m.q + m.kv + m.rotary + self.heads * self.head_dim)
            attention += self.heads * (m.q * key + m.kv * 2 * self.head_dim)
        else:
            attention = self.hidden * self.head_dim * (2 * self.kv_heads + (3 if self.delta else 2) * self.heads)
        width = self.ffn * (max(self.top_k, 1) + self.shared_experts)
        mlp = self.hidden * (width * (2 if self.family == "gpt2" else 3) + self.experts)
        total: float = self.hidden * self.vocab
        for layer in range(self.layers):
            window = self.window_of(layer) or self.seq
            if d := self.delta_of(layer):
                total += d.width * (self.hidden * (2 * d.keys + 3 * d.values) + 3 * d.values * d.width)
            else:
                total += attention + self.heads * (key + self.head_dim) * window * (1 - window / (2 * self.seq))
            total += 3 * self.hidden * self.dense_ffn if self.dense_ffn and layer == 0 else mlp
        return 6.0 * total


WORKLOADS = {
    "gpt2-124m": Workload(12, 768, 12, 12, 64, 3072, 50304, 1024, 64, 4, family="gpt2"),
    "llama-1b": Workload(16, 2048, 32, 8, 64, 8192, 128256, 4096, 4, 4),
    "llama-8b-slice": Workload(6, 4096, 32, 8, 128, 14336, 128256, 8192, 1, 8, tied=False),
    "moe-slice": Workload(3, 2048, 32, 4, 128, 768, 32000, 4096, 4, 4, tied=False, experts=128, top_k=8),
    "long-slice": Workload(4, 3072, 24, 8, 128, 8192, 32000, 32768, 1, 2),
    "mixtral-slice": Workload(1, 4096, 32, 8, 128, 14336, 32000, 4096, 4, 4, tied=False, experts=8, top_k=2),
    "head96-slice": Workload(8, 3072, 32, 32, 96, 8192, 32064, 4096, 4, 4),
    "deepseek-v3-slice": Workload(
        *(2, 7168, 128, 128, 128, 2048, 129280, 4096, 2, 8),
        tied=False,
        family="deepseek",
        experts=16,
        top_k=8,
        shared_experts=1,
        groups=(8, 4),
        dense_ffn=18432,
        latents=Latents(1536, 512, 64),
    ),
    "gpt-oss-slice": Workload(
        *(4, 2880, 64, 8, 64, 2880, 201088, 4096, 4, 4),
        tied=False,
        family="gpt-oss",
        experts=16,
        top_k=4,
        window=128,
        period=2,
    ),
    "gemma3-slice": Workload(
        6, 2560, 8, 4, 256, 10240, 262208, 8192, 2, 4, family="gemma", window=1024, period=6, window_kernel="flash"
    ),
    "qwen3.5-slice": Workload(
        8, 2560, 16, 4, 256, 9216, 248320, 8192, 2, 4, family="qwen3.5", delta=DeltaHeads(16, 32, 128), period=4
    ),
    "cpu-small": Workload(4, 384, 6, 2, 64, 1024, 8192, 256, 8, 1),
}
