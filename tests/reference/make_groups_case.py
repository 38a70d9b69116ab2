#!/usr/bin/env python3
"""Writes the reference case qwen2-groups: PyTorch's parameter groups, with tensors that thaw and freeze on the way.

make_groups_case.py OUT_DIR
"""

import copy
import json
import sys
from pathlib import Path

import torch
from make_cases import NARROW, RECIPE, learnable_tokens, random_model, write_expected, write_inputs

SEED, LATER_FROM = 2000, 4
ALWAYS = [
    dict(match="model.embed_tokens.weight", frozen=True),
    dict(match="*.2.self_attn.v_proj.*", lr_scale=3.0, weight_decay=0.0),
    dict(match="*.v_proj.bias", frozen=True),
    dict(match="*norm.weight", lr_scale=0.5, weight_decay=4.0),
    dict(match="*.gate_proj.*", weight_decay=8.0),
]
FIRST = [dict(match="model.layers.0.*", frozen=True), dict(match="*.k_proj.weight", frozen=True), *ALWAYS]
LATER = [dict(match="*.3.mlp.up_proj.*", frozen=True), *ALWAYS]


def as_toml(groups: list[dict]) -> str:
    tables = (", ".join(f"{key} = {json.dumps(value)}" for key, value in group.items()) for group in groups)
    return "[\n" + "".join(f"  {{ {table} }},\n" for table in tables) + "]"


if __name__ == "__main__":
    folder = Path(sys.argv[1], "qwen2-groups")
    torch.manual_seed(SEED)
    model, tokens = random_model("qwen2", NARROW), learnable_tokens(NARROW["vocab_size"])
    copy.deepcopy(model).bfloat16().save_pretrained(folder)
    phase = f"[[phase]]\nfrom_step = {LATER_FROM}\noptimizer.groups = {as_toml(LATER)}"
    write_inputs(folder, tokens, f"{RECIPE}groups = {as_toml(FIRST)}\n\n{phase}\n")
    write_expected(folder, model, tokens, groups_at=lambda step: FIRST if step < LATER_FROM else LATER)
