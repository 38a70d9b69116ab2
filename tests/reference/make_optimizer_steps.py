#!/usr/bin/env python3
"""Writes optimizer_steps.json: 20 steps of each optimizer on reference cases, in float64.

make_optimizer_steps.py [NAME ...]

GaLore and APOLLO are their authors' packages, and the others are written from their papers. It needs torch,
transformers, galore-torch, apollo-torch and xxhash.
"""

from __future__ import annotations

import importlib.util
import json
import math
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor
from transformers import AutoModelForCausalLM

HERE = Path(__file__).parent
STEPS, BATCH, SEQ = 20, 8, 48
LR, BETAS, EPS, DECAY, CLIP, SEED = 2e-3, (0.9, 0.95), 1e-8, 0.1, 0.5, 5


def package_module(package: str, module: str) -> Any:
    """Leaves out the package's __init__, which needs bitsandbytes."""
    if package not in sys.modules:
        spec = importlib.util.find_spec(package)
        assert spec and spec.submodule_search_locations, f"install {package}"
        sys.modules[package] = types.ModuleType(package)
        sys.modules[package].__path__ = list(spec.submodule_search_locations)
    return importlib.import_module(f"{package}.{module}")


def normals(name: str, first: int, rows: int, cols: int) -> Tensor:
    """A matrix's random values, as core/random.h draws them."""
    key, low = xxhash.xxh64(f"{name} from row 0".encode(), seed=SEED).intdigest(), 0xFFFFFFFF
    keys = [key & low, key >> 32]
    c = [np.arange(first, first + rows * cols, dtype=np.uint64), *np.zeros((3, rows * cols), dtype=np.uint64)]
    for _ in range(10):
        p0, p1 = 0xD2511F53 * c[0], 0xCD9E8D57 * c[2]
        c = [(p1 >> 32) ^ c[1] ^ keys[0], p1 & low, (p0 >> 32) ^ c[3] ^ keys[1], p0 & low]
        keys = [(keys[0] + 0x9E3779B9) & low, (keys[1] + 0xBB67AE85) & low]
    u, v = (((word >> 9) + 0.5) * 2.0**-23 for word in c[:2])
    return torch.tensor(np.sqrt(-2 * np.log(u)) * np.cos(2 * np.pi * v)).view(rows, cols)


def blocks_of(shape: torch.Size, limit: int) -> Iterator[tuple[slice, slice]]:
    down, across = (math.ceil(side / math.ceil(side / limit)) for side in shape)
    for row in range(0, shape[0], down):
        for col in range(0, shape[1], across):
            yield slice(row, row + down), slice(col, col + across)


class Method:
    """AdamW on the tensors that a subclass does not take."""

    nodes, lr = 1, LR

    def __init__(self, model: torch.nn.Module) -> None:
        self.model, self.all = model, dict(model.named_parameters())
        self.own = {name: p for name, p in self.all.items() if self.takes(name, p)}
        rest = [p for name, p in self.all.items() if name not in self.own]
        groups = [{"params": [p], "weight_decay": DECAY if p.dim() > 1 else 0} for p in rest]
        self.adamw = torch.optim.AdamW(groups, lr=self.lr, betas=BETAS, eps=EPS)
        self.state: dict[Any, Any] = {}

    def takes(self, name: str, p: Tensor) -> bool:
        return name.endswith("_proj.weight")

    def reduce(self, name: str, by_node: list[Tensor]) -> Tensor:
        return torch.stack(by_node).sum(0)

    def direction(self, name: str, gradient: Tensor, step: int) -> Tensor:
        raise NotImplementedError

    def update(self, step: int) -> None:
        self.adamw.step()
        for name, p in self.own.items():
            p.mul_(1 - self.lr * DECAY).sub_(self.lr * self.direction(name, p.grad, step))


class Blocked(Method):
    size, every = 0, 5

    def direction(self, name: str, gradient: Tensor, step: int) -> Tensor:
        blocks = list(blocks_of(gradient.shape, self.size))
        number = sorted(self.own, key=lambda other: tuple(self.own[other].shape)).index(name)
        result = torch.zeros_like(gradient)
        for index, block in enumerate(blocks):
            s = self.state.setdefault((name, index), types.SimpleNamespace(m=0, v=0, left=0, right=0))
            g = gradient[block]
            s.left = BETAS[1] * s.left + (1 - BETAS[1]) * g @ g.T
            s.right = BETAS[1] * s.right + (1 - BETAS[1]) * g.T @ g
            result[block] = self.of_block(s, g, step, (step - 1 + number * len(blocks) + index) % self.every == 0)
        return result

    def of_block(self, s: Any, g: Tensor, step: int, due: bool) -> Tensor:
        raise NotImplementedError


def adam(m: Tensor, v: Tensor, step: int) -> Tensor:
    return math.sqrt(1 - BETAS[1] ** step) / (1 - BETAS[0] ** step) * m / (v.sqrt() + EPS)


class Shampoo(Blocked):
    size = 14  # which leaves padding

    @staticmethod
    def root(factor: Tensor) -> Tensor:
        values, vectors = torch.linalg.eigh(factor)
        return vectors * (values.clamp(min=0) + 1e-6 * values[-1]) ** -0.25 @ vectors.T

    def of_block(self, s: Any, g: Tensor, step: int, due: bool) -> Tensor:
        if step == 1 or due:
            s.roots = self.root(s.left), self.root(s.right)
        s.m = BETAS[0] * s.m + (1 - BETAS[0]) * g
        s.v = BETAS[1] * s.v + (1 - BETAS[1]) * g * g
        shampoo = s.roots[0] @ s.m @ s.roots[1]
        return shampoo * adam(s.m, s.v, step).norm() / shampoo.norm()


class Soap(Blocked):
    """Algorithms 3 and 4 of the paper, which keep the momentum unrotated."""

    size = 8

    def of_block(self, s: Any, g: Tensor, step: int, due: bool) -> Tensor:
        if step == 1:
            s.bases = [torch.linalg.eigh(factor)[1].flip(1) for factor in (s.left, s.right)]
            return torch.zeros_like(g)
        left, right = s.bases
        s.m = BETAS[0] * s.m + (1 - BETAS[0]) * g
        s.v = BETAS[1] * s.v + (1 - BETAS[1]) * (left.T @ g @ right) ** 2
        result = left @ adam(left.T @ s.m @ right, s.v, step - 1) @ right.T
        for side, factor in enumerate((s.left, s.right) if due else ()):
            order = torch.diag(s.bases[side].T @ factor @ s.bases[side]).argsort(descending=True)
            s.v = s.v.index_select(side, order)
            s.bases[side] = torch.linalg.qr(factor @ s.bases[side][:, order])[0]
        return result


class Packaged(Method):
    rank, every = 8, 6
    optimizer: Any

    def group(self, **more: Any) -> list[dict]:
        common = dict(rank=self.rank, update_proj_gap=self.every, proj_type="std")
        return [{"params": list(self.own.values()), **common, **more}]

    def update(self, step: int) -> None:
        """The packages decay a weight after its step, and Lockstep before it, as PyTorch does."""
        self.adamw.step()
        for p in self.own.values():
            p.mul_(1 - LR * DECAY)
        self.optimizer.step()


class GaLore(Packaged):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__(model)
        module = package_module("galore_torch", "adamw")

        class WithFixedSigns(module.GaLoreProjector):  # type: ignore[name-defined]
            def get_orthogonal_matrix(self, weights: Tensor, rank: int, type: str) -> Tensor:
                vectors, along = super().get_orthogonal_matrix(weights, rank, type), int(type == "right")
                return vectors * vectors.gather(along, vectors.abs().argmax(along, keepdim=True)).sign()

        self.optimizer = module.AdamW(self.group(scale=0.25), LR, BETAS, EPS, no_deprecation_warning=True)
        for p in self.own.values():
            self.optimizer.state[p]["projector"] = WithFixedSigns(self.rank, update_proj_gap=self.every, scale=0.25)


class Apollo(Packaged):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__(model)
        module = package_module("apollo_torch", "apollo")

        class WithOurDraws(module.GradientProjector):  # type: ignore[name-defined]
            name, drawn = "", 0

            def get_orthogonal_matrix(self, weights: Tensor, rank: int, type: str, seed: int) -> Tensor:
                rows = normals(self.name, self.drawn, rank, min(weights.shape)) / math.sqrt(rank)
                self.drawn += rows.numel()
                return rows if type == "right" else rows.T

        self.optimizer = module.AdamW(self.group(scale=1, scale_type="channel"), LR, BETAS, EPS)
        for name, p in self.own.items():
            self.optimizer.state[p]["projector"] = projector = WithOurDraws(self.rank, update_proj_gap=self.every)
            projector.name = name


class Fp8Moments(Method):
    """COAT's dynamic range expansion, in groups of 64."""

    def takes(self, name: str, p: Tensor) -> bool:
        return p.dim() == 2 and p.shape[1] % 64 == 0

    @staticmethod
    def rounded(moment: Tensor) -> Tensor:
        size = moment.abs().view(-1, 64)
        most, least = size.amax(1, keepdim=True), size.amin(1, keepdim=True)
        largest, smallest = most.bfloat16().to(size.dtype), least.bfloat16().to(size.dtype)
        k = math.log(448 * 2**9) / (largest / smallest).log()
        codes = (448 * (size / largest) ** k).clamp(2**-9, 448).to(torch.float8_e4m3fn).to(size.dtype)
        decoded = torch.where(size == most, largest, largest * (codes / 448) ** (1 / k))
        return moment.sign() * torch.where(size == least, smallest, decoded).view_as(moment)

    def direction(self, name: str, gradient: Tensor, step: int) -> Tensor:
        m, v = self.state.get(name, (0, 0))
        m, v = BETAS[0] * m + (1 - BETAS[0]) * gradient, BETAS[1] * v + (1 - BETAS[1]) * gradient**2
        self.state[name] = self.rounded(m), self.rounded(v)
        return m / (1 - BETAS[0] ** step) / ((v / (1 - BETAS[1] ** step)).sqrt() + EPS)


class MuonClip(Method):
    """Kimi K2's algorithm 1, on grouped queries."""

    threshold = 4.0

    def direction(self, name: str, gradient: Tensor, step: int) -> Tensor:
        self.state[name] = 0.95 * self.state.get(name, 0) + 0.05 * gradient
        x = 0.95 * self.state[name] + 0.05 * gradient
        x = x / x.norm()
        for _ in range(5):
            gram = x @ x.T
            x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
        return 0.2 * math.sqrt(max(x.shape)) * x

    def clip(self, layer: int, factors: Tensor) -> None:
        self.all[f"model.layers.{layer}.self_attn.q_proj.weight"].view(len(factors), -1).mul_(factors[:, None])

    def update(self, step: int) -> None:
        super().update(step)
        assert step > 1 or max(map(max, LARGEST_LOGITS)) > self.threshold
        for layer, largest in enumerate(LARGEST_LOGITS):
            self.clip(layer, (self.threshold / largest).clamp(max=1))


class ClipAlone(MuonClip):
    lr, threshold = 0.0, 2.0

    def takes(self, name: str, p: Tensor) -> bool:
        return False


class ClipOwnKeys(ClipAlone):
    def clip(self, layer: int, factors: Tensor) -> None:
        for kind in ("weight", "bias"):
            fused = self.all[f"transformer.h.{layer}.attn.c_attn.{kind}"]
            fused.view(*fused.shape[:-1], 3, len(factors), -1)[..., :2, :, :].mul_(factors.sqrt()[:, None])


class ClipLatent(ClipAlone):
    def clip(self, layer: int, factors: Tensor) -> None:
        plain, factors = self.model.config.qk_nope_head_dim, factors[:, None, None]
        queries, keys = (self.all[f"model.layers.{layer}.self_attn.{x}_b_proj.weight"] for x in ("q", "kv"))
        queries, keys = (x.view(len(factors), -1, x.shape[1]) for x in (queries, keys))
        queries[:, :plain] *= factors.sqrt()
        queries[:, plain:] *= factors
        keys[:, :plain] *= factors.sqrt()


class PowerSgd(Method):
    nodes, rank = 2, 4

    def takes(self, name: str, p: Tensor) -> bool:
        return False

    def reduce(self, name: str, by_node: list[Tensor]) -> Tensor:
        if by_node[0].dim() == 1:
            return super().reduce(name, by_node)
        errors, q = self.state.get(name, (0, normals(name, 0, self.rank, by_node[0].shape[1]).T))
        m = torch.stack(by_node) + errors
        p = torch.linalg.qr((m @ q).sum(0))[0]
        self.state[name] = m - p @ p.T @ m, (m.mT @ p).sum(0)
        return p @ self.state[name][1].T


class DeMo(Method):
    """With this top_k no two coefficients tie for a pick. A sign may be within rounding of zero, so the rate is low."""

    nodes, chunk, top_k, decay, lr = 2, 32, 8, 0.9, 1e-4

    def takes(self, name: str, p: Tensor) -> bool:
        return p.dim() == 2

    @staticmethod
    def dct(size: int) -> Tensor:
        k = torch.arange(size, dtype=torch.float64)
        basis = torch.cos(math.pi / size * k[:, None] * (k + 0.5))
        return basis / basis.norm(dim=1, keepdim=True)

    def reduce(self, name: str, by_node: list[Tensor]) -> Tensor:
        if name not in self.own:
            return super().reduce(name, by_node)
        self.state[name] = momenta = self.decay * self.state.get(name, 0) + torch.stack(by_node)
        result = torch.zeros_like(by_node[0])
        blocks = list(blocks_of(result.shape, self.chunk))
        down, across = (self.dct(side) for side in result[blocks[0]].shape)
        for block in blocks:
            chunk = momenta[:, block[0], block[1]]
            rows, cols = down[:, : chunk.shape[1]], across[:, : chunk.shape[2]]  # which pads with zeros
            coefficients = (rows @ chunk @ cols.T).flatten(1)
            picked = coefficients.abs().topk(self.top_k).indices
            sent = torch.zeros_like(coefficients).scatter(1, picked, coefficients.gather(1, picked))
            sent = sent.view(self.nodes, len(down), len(across))
            chunk -= rows.T @ sent @ cols
            result[block] = rows.T @ (sent.sum(0) / (sent != 0).sum(0).clamp(min=1)) @ cols
        return result

    def direction(self, name: str, gradient: Tensor, step: int) -> Tensor:
        return gradient.sign()


LARGEST_LOGITS: list[Tensor] = []  # of the last forward pass: for each layer, by head
ATTEND = torch.nn.functional.scaled_dot_product_attention


def attend_and_observe(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    logits = q @ k.repeat_interleave(q.shape[1] // k.shape[1], 1).mT * (options["scale"] or q.shape[-1] ** -0.5)
    LARGEST_LOGITS.append(logits.detach().tril().amax((0, 2, 3)))
    return ATTEND(q, k, v, **options)


def train(case: str, make: Callable[[torch.nn.Module], Method], dtype: torch.dtype) -> tuple[int, dict]:
    model = AutoModelForCausalLM.from_pretrained(HERE / case, dtype=dtype, experts_implementation="eager")
    tokens = torch.tensor(np.fromfile(HERE / case / "tokens.bin", np.uint16, offset=1024).astype(np.int64))
    method, figures = make(model), {"loss": [], "grad_norm": []}
    for step, batch in enumerate(tokens.unfold(0, SEQ + 1, SEQ).split(BATCH)[:STEPS], 1):
        LARGEST_LOGITS.clear()
        losses = [
            torch.nn.functional.cross_entropy(model(part[:, :-1], use_cache=False).logits.mT, part[:, 1:])
            / method.nodes
            for part in batch.chunk(method.nodes)
        ]
        by_node = [torch.autograd.grad(loss, list(method.all.values()), materialize_grads=True) for loss in losses]
        with torch.no_grad():
            for (name, p), *gradients in zip(method.all.items(), *by_node):
                p.grad = method.reduce(name, gradients)
            figures["grad_norm"].append(round(torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP).item(), 8))
            figures["loss"].append(round(sum(losses).item(), 8))
            method.update(step)
    return method.nodes, figures


CLIP_ALONE = "optimizer.name=muon optimizer.lr=0 optimizer.qk_clip=2"
RUNS = {
    "shampoo": ("llama", Shampoo, "optimizer.name=shampoo optimizer.block_size=14 optimizer.refresh_every=5"),
    "soap": ("llama", Soap, "optimizer.name=soap optimizer.block_size=8 optimizer.refresh_every=5"),
    "galore": ("llama", GaLore, "optimizer.name=galore optimizer.rank=8 optimizer.refresh_every=6"),
    "apollo": ("llama", Apollo, "optimizer.name=apollo optimizer.rank=8 optimizer.refresh_every=6"),
    "fp8-moments": ("llama", Fp8Moments, "optimizer.moments=fp8"),
    "qk-clip": ("llama", MuonClip, "optimizer.name=muon optimizer.qk_clip=4"),
    "qk-clip-own-keys": ("gpt2", ClipOwnKeys, CLIP_ALONE),
    "qk-clip-latent": ("deepseek-v3", ClipLatent, CLIP_ALONE),
    "powersgd": ("llama", PowerSgd, "parallel.compression=powersgd"),
    "demo": (
        "llama",
        DeMo,
        "optimizer.name=demo optimizer.lr=1e-4 optimizer.demo_chunk=32 optimizer.demo_top_k=8 "
        "optimizer.demo_decay=0.9",
    ),
}

if __name__ == "__main__":
    torch.nn.functional.scaled_dot_product_attention = attend_and_observe  # type: ignore[assignment]
    path = HERE / "optimizer_steps.json"
    runs = json.loads(path.read_text()) if sys.argv[1:] else {}
    for name in sys.argv[1:] or RUNS:
        case, make, words = RUNS[name]
        nodes, figures = train(case, make, torch.float64)
        if make is Fp8Moments:  # ties between codes part any float32 run from float64
            narrow = train(case, make, torch.float32)[1]
            figures["drift"] = {key: np.abs(np.divide(narrow[key], figures[key]) - 1).max() for key in narrow}
        common = f"run.steps={STEPS} run.seed={SEED} data.global_batch={BATCH} data.micro_batch=4"
        runs[name] = {"case": case, "nodes": nodes, "words": f"{common} {words}", **figures}
        path.write_text("{\n" + ",\n".join(f' "{key}": {json.dumps(run)}' for key, run in runs.items()) + "\n}\n")
