#!/usr/bin/env python3
"""Writes the reference case of multi-token prediction, which transformers does not train.

    make_mtp_case.py OUT_DIR

The blocks are transformers' own. All around them follows section 2.2 of the DeepSeek-V3 report, in float64.
"""

from __future__ import annotations

import copy
import sys
from pathlib import Path

import torch
from make_cases import CASES, RECIPE, learnable_tokens, random_model, randomise, write_expected, write_inputs
from torch import nn

BLOCKS, DEPTHS, WEIGHT = 3, 2, 0.4
SEED = 0


def model_with_mtp(kind: str, fields: dict) -> nn.Module:
    """As in the published files, each depth is one more layer, which also holds what joins it to the others."""
    model = random_model(kind, fields | {"num_hidden_layers": BLOCKS + DEPTHS})
    width, eps = model.config.hidden_size, model.config.rms_norm_eps
    for layer in model.model.layers[BLOCKS:]:
        layer.enorm, layer.hnorm = nn.RMSNorm(width, eps), nn.RMSNorm(width, eps)
        layer.eh_proj = nn.Linear(2 * width, width, bias=False)
        layer.shared_head = nn.ModuleDict({"norm": nn.RMSNorm(width, eps)})
    model.config.num_hidden_layers, model.config.num_nextn_predict_layers = BLOCKS, DEPTHS
    return randomise(model)


def objective(model: nn.Module, batch: torch.Tensor) -> tuple[torch.Tensor, dict]:
    """At depth k, the state of token i and the embedding of token i + k predict token i + k + 1."""

    def cross_entropy(states: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(model.lm_head(states).flatten(0, 1), targets.flatten())

    trunk = model.model
    states = trunk(batch[:, :-1], use_cache=False).last_hidden_state
    loss, further = cross_entropy(states, batch[:, 1:]), []
    for k, layer in enumerate(trunk.layers[BLOCKS:], 1):
        ahead = trunk.embed_tokens(batch[:, k:-1])
        x = layer.eh_proj(torch.cat([layer.enorm(ahead), layer.hnorm(states[:, :-1])], -1))
        length = x.shape[1]
        causal = torch.full((length, length), -torch.inf, dtype=x.dtype).triu(1)[None, None]
        angles = trunk.rotary_emb(x, torch.arange(length)[None])
        states = layer.shared_head.norm(layer(x, attention_mask=causal, position_embeddings=angles))
        further.append(cross_entropy(states, batch[:, k + 1 :]))
    mtp_loss = sum(further) / DEPTHS
    return loss + WEIGHT * mtp_loss, {"loss": loss.item(), "mtp_loss": mtp_loss.item()}


if __name__ == "__main__":
    folder = Path(sys.argv[1], "deepseek-v3-mtp")
    torch.manual_seed(SEED)
    model = model_with_mtp(*CASES["deepseek-v3"])
    tokens = learnable_tokens(model.config.vocab_size)
    copy.deepcopy(model).bfloat16().save_pretrained(folder)
    write_inputs(folder, tokens, f"{RECIPE}\n[model]\nmtp_layers = {DEPTHS}\nmtp_weight = {WEIGHT}\n")
    write_expected(folder, model, tokens, objective)
