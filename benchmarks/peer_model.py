"""The PyTorch peer's model. Constants that change no work, such as YaRN's, are left out."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from peer_attention import Attention
from peer_workloads import DeltaHeads, Latents, Workload
from torch import Tensor, nn


def quantize(x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax().float().clamp(min=1e-12) / torch.finfo(dtype).max
    return (x.float() / scale).to(dtype), scale


def scaled_mm(a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor, fast: bool = False) -> Tensor:
    """a @ b.T for FP8 operands."""
    return torch._scaled_mm(
        a.contiguous(), b.contiguous().t(), a_scale, b_scale, out_dtype=torch.bfloat16, use_fast_accum=fast
    )


class Fp8Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        operands = (*quantize(x, torch.float8_e4m3fn), *quantize(weight, torch.float8_e4m3fn))
        ctx.save_for_backward(*operands)
        return scaled_mm(*operands, fast=True)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, x_scale, weight, weight_scale = ctx.saved_tensors
        g, g_scale = quantize(grad, torch.float8_e5m2)
        return scaled_mm(g, g_scale, weight.t(), weight_scale), scaled_mm(g.t(), g_scale, x.t(), x_scale)


class Linear(nn.Linear):
    fp8 = False

    def forward(self, x: Tensor) -> Tensor:
        if not self.fp8:
            return super().forward(x)
        y = Fp8Matmul.apply(x.flatten(0, -2), self.weight).view(*x.shape[:-1], -1)
        return y if self.bias is None else y + self.bias


def swiglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.float().chunk(2, -1)
    return torch.cat((a * cos - b * sin, b * cos + a * sin), -1).to(x.dtype)


def norm(w: Workload, width: int = 0) -> nn.Module:
    return nn.LayerNorm(w.hidden) if w.family == "gpt2" else nn.RMSNorm(width or w.hidden, eps=1e-5)


class SelfAttention(nn.Module):
    def __init__(self, w: Workload, window: int) -> None:
        super().__init__()
        self.w, bias = w, w.family in ("gpt2", "gpt-oss")
        self.qkv = Linear(w.hidden, (w.heads + 2 * w.kv_heads) * w.head_dim, bias=bias)
        self.q_norm, self.k_norm = (norm(w, w.head_dim) if w.family == "gemma" else nn.Identity() for _ in range(2))
        self.attend = Attention(w, window)
        self.out = Linear(w.heads * w.head_dim, w.hidden, bias=bias)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        w = self.w
        q, k, v = self.qkv(x).unflatten(-1, (-1, w.head_dim)).split((w.heads, w.kv_heads, w.kv_heads), 2)
        if w.family != "gpt2":
            q, k = rotate(self.q_norm(q), cos, sin), rotate(self.k_norm(k), cos, sin)
        return self.out(self.attend(q, k, v))


class LatentAttention(nn.Module):
    def __init__(self, w: Workload, latents: Latents) -> None:
        super().__init__()
        self.w, self.widths = w, (latents.q, latents.kv, latents.rotary)
        self.down = Linear(w.hidden, sum(self.widths), bias=False)
        self.q_norm, self.kv_norm = norm(w, latents.q), norm(w, latents.kv)
        self.q_up = Linear(latents.q, w.heads * (w.head_dim + latents.rotary), bias=False)
        self.kv_up = Linear(latents.kv, w.heads * 2 * w.head_dim, bias=False)
        self.attend = Attention(w, 0)
        self.out = Linear(w.heads * w.head_dim, w.hidden, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        w = self.w
        q, kv, rotary = self.down(x).split(self.widths, -1)
        q, q_rotary = self.q_up(self.q_norm(q)).unflatten(-1, (w.heads, -1)).split((w.head_dim, self.widths[2]), -1)
        k, v = self.kv_up(self.kv_norm(kv)).unflatten(-1, (w.heads, -1)).chunk(2, -1)
        q = torch.cat((q, rotate(q_rotary, cos, sin)), -1)
        k = torch.cat((k, rotate(rotary.unsqueeze(2), cos, sin).expand(-1, -1, w.heads, -1)), -1)
        return self.out(self.attend(q, k, v))


class GatedAttention(nn.Module):
    """Qwen3.5's: QK norm, rotary positions on a quarter of each head, and a sigmoid gate on the output."""

    def __init__(self, w: Workload) -> None:
        super().__init__()
        self.w = w
        self.qkv = Linear(w.hidden, 2 * (w.heads + w.kv_heads) * w.head_dim, bias=False)
        self.q_norm, self.k_norm = norm(w, w.head_dim), norm(w, w.head_dim)
        self.attend = Attention(w, 0)
        self.out = Linear(w.heads * w.head_dim, w.hidden, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        def turned(heads: Tensor) -> Tensor:
            return torch.cat((rotate(heads[..., : w.head_dim // 4], cos, sin), heads[..., w.head_dim // 4 :]), -1)

        w = self.w
        q, gate, k, v = self.qkv(x).unflatten(-1, (-1, w.head_dim)).split((w.heads, w.heads, w.kv_heads, w.kv_heads), 2)
        return self.out(self.attend(turned(self.q_norm(q)), turned(self.k_norm(k)), v) * gate.flatten(2).sigmoid())


class GatedDeltaNet(nn.Module):
    """On FLA's convolution and recurrence, with separate projections so that neither copies its inputs."""

    def __init__(self, w: Workload, heads: DeltaHeads) -> None:
        super().__init__()
        widths = [heads.width * count for count in (heads.keys, heads.keys, heads.values)]
        self.width = heads.width
        self.qkv = nn.ModuleList(Linear(w.hidden, width, bias=False) for width in widths)
        self.taps = nn.ParameterList(torch.empty(width, 4) for width in widths)
        self.z = Linear(w.hidden, widths[2], bias=False)
        self.gates = nn.Linear(w.hidden, 2 * heads.values, bias=False)
        self.a_log = nn.Parameter(torch.empty(heads.values).uniform_(0.01, 16).log())
        self.dt_bias = nn.Parameter(torch.ones(heads.values))
        self.norm = norm(w, heads.width)
        self.out = Linear(widths[2], w.hidden, bias=False)

    @torch.compiler.disable
    def recur(self, qkv: list[Tensor], log_decay: Tensor, beta: Tensor) -> Tensor:
        from fla.modules.causal_conv1d import causal_conv1d
        from fla.ops.gated_delta_rule import chunk_gated_delta_rule

        convolved = (causal_conv1d(x, taps, activation="silu")[0] for x, taps in zip(qkv, self.taps))
        q, k, v = (x.unflatten(-1, (-1, self.width)) for x in convolved)
        return chunk_gated_delta_rule(q, k, v, log_decay, beta, use_qk_l2norm_in_kernel=True)[0]

    def forward(self, x: Tensor, _cos: Tensor, _sin: Tensor) -> Tensor:
        a, b = self.gates(x).chunk(2, -1)
        log_decay = -self.a_log.float().exp() * F.softplus(a.float() + self.dt_bias)
        gate = self.z(x)
        read = self.recur([linear(x) for linear in self.qkv], log_decay, b.sigmoid())
        return self.out(self.norm(read).flatten(2) * F.silu(gate))


def mixer(w: Workload, layer: int) -> nn.Module:
    if heads := w.delta_of(layer):
        return GatedDeltaNet(w, heads)
    if w.latents:
        return LatentAttention(w, w.latents)
    return GatedAttention(w) if w.delta else SelfAttention(w, w.window_of(layer))


class Mlp(nn.Module):
    def __init__(self, w: Workload, width: int) -> None:
        super().__init__()
        self.family, gpt2 = w.family, w.family == "gpt2"
        self.up = Linear(w.hidden, width * (1 if gpt2 else 2), bias=gpt2)
        self.down = Linear(width, w.hidden, bias=gpt2)

    def forward(self, x: Tensor) -> Tensor:
        h = self.up(x)
        if self.family == "gemma":
            gate, up = h.chunk(2, -1)
            return self.down(F.gelu(gate, approximate="tanh") * up)
        return self.down(F.gelu(h, approximate="tanh") if self.family == "gpt2" else swiglu(h))


class Experts(nn.Module):
    def __init__(self, w: Workload) -> None:
        super().__init__()
        self.w = w
        self.router = nn.Linear(w.hidden, w.experts, bias=w.family == "gpt-oss")
        self.up = nn.Parameter(torch.empty(w.experts, 2 * w.ffn, w.hidden))
        self.down = nn.Parameter(torch.empty(w.experts, w.hidden, w.ffn))

    def route(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's weights, and its experts."""
        scores, chosen = logits.topk(self.w.top_k)
        return scores.softmax(-1), chosen

    def activate(self, halves: Tensor, expert: Tensor) -> Tensor:
        return swiglu(halves)

    def finish(self, mixed: Tensor, tokens: Tensor, weights: Tensor, chosen: Tensor) -> Tensor:
        return mixed

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        weights, chosen = self.route(self.router(tokens).float())
        expert, order = chosen.flatten().sort(stable=True)
        ends = torch.searchsorted(expert, torch.arange(self.w.experts, device=x.device), right=True).int()
        hidden = self.activate(torch._grouped_mm(tokens[order // self.w.top_k], self.up.mT, offs=ends), expert)
        routed = torch._grouped_mm(hidden, self.down.mT, offs=ends)[order.argsort()]
        mixed = routed.view(-1, self.w.top_k, self.w.hidden) * weights.unsqueeze(-1)
        return self.finish(mixed.sum(1).to(x.dtype), tokens, weights, chosen).view_as(x)


class DeepSeekExperts(Experts):
    """Sigmoid scores, group-limited routing, and shared experts."""

    def __init__(self, w: Workload) -> None:
        super().__init__(w)
        self.choice_bias = torch.zeros(w.experts)
        self.shared = Mlp(w, w.shared_experts * w.ffn)

    def route(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        groups, top_groups = self.w.groups
        scores = logits.sigmoid()
        merits = (scores.detach() + self.choice_bias).unflatten(-1, (groups, -1))
        of_groups = merits.topk(2).values.sum(-1)
        closed = torch.full_like(of_groups, -torch.inf).scatter(1, of_groups.topk(top_groups).indices, 0)
        chosen = (merits + closed.unsqueeze(-1)).flatten(1).topk(self.w.top_k).indices
        weights = scores.gather(1, chosen)
        return 2.5 * weights / weights.sum(-1, keepdim=True), chosen

    def finish(self, mixed: Tensor, tokens: Tensor, weights: Tensor, chosen: Tensor) -> Tensor:
        return mixed + self.shared(tokens)


class BiasOfRows(torch.autograd.Function):
    """bias[expert]. Its gradient is a GEMM, since an indexed add to so few rows is slow."""

    @staticmethod
    def forward(ctx: Any, bias: Tensor, expert: Tensor) -> Tensor:
        ctx.save_for_backward(expert)
        ctx.experts = bias.size(0)
        return bias[expert]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (expert,) = ctx.saved_tensors
        return (torch.arange(ctx.experts, device=grad.device)[:, None] == expert).to(grad.dtype) @ grad, None


class GptOssExperts(Experts):
    """Biases, and a clamped SwiGLU."""

    def __init__(self, w: Workload) -> None:
        super().__init__(w)
        self.up_bias = nn.Parameter(torch.zeros(w.experts, 2 * w.ffn))
        self.down_bias = nn.Parameter(torch.zeros(w.experts, w.hidden))

    def activate(self, halves: Tensor, expert: Tensor) -> Tensor:
        gate, up = (halves + BiasOfRows.apply(self.up_bias, expert)).chunk(2, -1)
        gate = gate.clamp(max=7)
        return (up.clamp(-7, 7) + 1) * gate * (1.702 * gate).sigmoid()

    def finish(self, mixed: Tensor, tokens: Tensor, weights: Tensor, chosen: Tensor) -> Tensor:
        by_expert = weights.new_zeros(len(weights), self.w.experts).scatter(1, chosen, weights)
        return mixed + by_expert.to(mixed.dtype) @ self.down_bias


def feed_forward(w: Workload, layer: int) -> nn.Module:
    if w.dense_ffn and layer == 0:
        return Mlp(w, w.dense_ffn)
    if not w.experts:
        return Mlp(w, w.ffn)
    if w.family == "deepseek":
        return DeepSeekExperts(w)
    return GptOssExperts(w) if w.family == "gpt-oss" else Experts(w)


class Block(nn.Module):
    def __init__(self, w: Workload, layer: int) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = norm(w), norm(w)
        self.attention = mixer(w, layer)
        self.mlp = feed_forward(w, layer)
        self.after_attention, self.after_mlp = (norm(w) if w.family == "gemma" else nn.Identity() for _ in range(2))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        x = x + self.after_attention(self.attention(self.attention_norm(x), cos, sin))
        return x + self.after_mlp(self.mlp(self.mlp_norm(x)))


class Model(nn.Module):
    def __init__(self, w: Workload) -> None:
        super().__init__()
        self.embedding = nn.Embedding(w.vocab, w.hidden)
        self.positions = nn.Parameter(torch.empty(w.seq, w.hidden)) if w.family == "gpt2" else None
        self.embedding_scale = w.hidden**0.5 if w.family == "gemma" else None
        self.blocks = nn.ModuleList(Block(w, layer) for layer in range(w.layers))
        self.norm = norm(w)
        self.head = self.embedding.weight if w.tied else nn.Parameter(torch.empty(w.vocab, w.hidden))
        rotary = w.latents.rotary if w.latents else w.head_dim // (4 if w.delta else 1)
        angles = torch.outer(torch.arange(w.seq), 5e5 ** -(torch.arange(0, rotary, 2) / rotary))
        self.rope = (angles.cos()[:, None], angles.sin()[:, None])
        for name, p in self.named_parameters():
            if p.dim() > 1 and not name.endswith("bias"):
                nn.init.normal_(p, std=0.02)
        self.loss = torch.compile(self.loss)  # type: ignore[method-assign]
        for layer, block in enumerate(self.blocks):
            block.compile(fullgraph=not w.delta_of(layer))  # FLA's kernels stay outside the graph

    def loss(self, x: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(F.linear(self.norm(x), self.head).flatten(0, 1).float(), targets.flatten())

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens[:, :-1])
        if self.embedding_scale:
            x = x * self.embedding_scale
        if self.positions is not None:
            x = x + self.positions
        for block in self.blocks:
            x = block(x, *self.rope)
        return self.loss(x, tokens[:, 1:])
