#!/usr/bin/env python3
"""Writes the reference cases of LoRA and distillation, on the models and tokens of the other cases.

    make_adapted_cases.py OUT_DIR [NAME ...]

peft computes the adapters, bitsandbytes rounds to NF4, and the distillation is torch's kl_div, all in float64.
"""

from __future__ import annotations

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import bitsandbytes
import peft
import torch
import torch.nn.functional as F
import transformers
from make_cases import BATCH, RECIPE, SEQ, STEPS
from safetensors.torch import load_file, save_file

HERE = Path(__file__).parent
PREFIX = "base_model.model."
RANK, ALPHA = 3, 5


@dataclass
class Case:
    model: str
    targets: tuple[str, ...] = ()
    nf4: bool = False
    teacher: str = ""
    weight: float = 0.5
    temperature: float = 1.0
    z_weight: float = 0.0


LLAMA = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
CASES = {
    "lora-llama": Case("llama-yarn", (*LLAMA, "lm_head")),
    "lora-gpt2": Case("gpt2", ("c_attn", "c_fc")),
    "lora-nf4": Case("qwen2", ("q_proj", "v_proj", "down_proj"), nf4=True),
    "lora-experts": Case("qwen3-moe", ("gate", "gate_proj", "up_proj", "down_proj")),
    "lora-stacked-experts": Case("gpt-oss", ("o_proj", "gate_up_proj", "down_proj")),
    "distill-capped-teacher": Case("llama-yarn", ("v_proj",), teacher="gemma3", weight=0.7, temperature=2.0),
    "distill-sparse-teacher": Case("gemma3", teacher="deepseek-v3-mtp", weight=0.4, temperature=0.5, z_weight=0.01),
}


def load(name: str) -> torch.nn.Module:
    options = dict(dtype=torch.float64, attn_implementation="eager", experts_implementation="eager")
    return transformers.AutoModelForCausalLM.from_pretrained(HERE / name, **options).eval()


def round_to_nf4(model: torch.nn.Module) -> None:
    """Zeros fill each row's last block, so that no block spans two rows."""
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear) and name != "lm_head":
            weight = module.weight.data
            padded = F.pad(weight.float(), (0, -weight.size(1) % 64))
            codes, state = bitsandbytes.functional.quantize_4bit(padded, blocksize=64, quant_type="nf4")
            weight.copy_(bitsandbytes.functional.dequantize_4bit(codes, state)[:, : weight.size(1)])


def random_adapters(case: Case) -> dict[str, torch.Tensor]:
    """Under the names of the model's files. A stack of experts has an adapter for each."""
    shapes = {}
    for name, weight in load_file(HERE / case.model / "model.safetensors").items():
        scope, _, linear = name.removesuffix(".weight").rpartition(".")
        if linear in case.targets and weight.dim() == 3:
            shapes |= {f"{scope}.{e}.{linear}": weight[e].T.shape for e in range(len(weight))}
        elif linear in case.targets:
            shapes[name.removesuffix(".weight")] = (weight.T if case.model == "gpt2" else weight).shape
    sizes = {f"{name}.lora_A.weight": (RANK, cols) for name, (_, cols) in shapes.items()}
    sizes |= {f"{name}.lora_B.weight": (rows, RANK) for name, (rows, _) in shapes.items()}
    counts = [rows * cols for rows, cols in sizes.values()]
    values = (torch.randperm(sum(counts)) + 0.25) / sum(counts) * 0.4 - 0.2  # all distinct, and none zero
    return {name: run.view(size).clone() for (name, size), run in zip(sizes.items(), values.split(counts))}


def write_peft_folder(folder: Path, case: Case, adapters: dict[str, torch.Tensor]) -> None:
    config = dict(peft_type="LORA", task_type="CAUSAL_LM", r=RANK, lora_alpha=ALPHA, target_modules=case.targets)
    config |= dict(fan_in_fan_out=case.model == "gpt2")
    tensors = dict(adapters)
    if case.model == "gpt-oss":
        config |= dict(target_modules=case.targets[:1], target_parameters=[f"experts.{t}" for t in case.targets[1:]])
        stacks: dict[str, list[torch.Tensor]] = {}
        for name in adapters:
            if found := re.fullmatch(r"(.*\.experts)\.\d+\.(\w+)\.(.*)", name):
                inner = "base_layer." if found[2] == "gate_up_proj" else ""
                stacks.setdefault(f"{found[1]}.{inner}{found[3]}", []).append(tensors.pop(name))
        tensors |= {n: torch.cat(t) if "lora_A" in n else torch.stack(t, -1).flatten(1) for n, t in stacks.items()}
    (folder / "adapter_config.json").write_text(json.dumps(config) + "\n")
    save_file({PREFIX + name: t for name, t in tensors.items()}, folder / "adapter_model.safetensors")


def objective(case: Case, model: torch.nn.Module, teacher, batch: torch.Tensor) -> tuple[torch.Tensor, dict]:
    logits = model(batch[:, :-1], use_cache=False).logits.flatten(0, 1)
    loss = F.cross_entropy(logits, batch[:, 1:].flatten())
    if teacher is None:
        return loss, {"loss": loss.item()}
    with torch.no_grad():
        taught = teacher(batch[:, :-1], use_cache=False).logits.flatten(0, 1)
    ours, theirs = ((x / case.temperature).log_softmax(-1) for x in (logits, taught))
    divergence = F.kl_div(ours, theirs, reduction="batchmean", log_target=True)
    value = (1 - case.weight) * loss + case.weight * case.temperature**2 * divergence
    value = value + case.z_weight * logits.logsumexp(-1).square().mean()
    return value, {"loss": loss.item(), "distill_loss": divergence.item()}


def gradients_by_value(adapters: dict[str, torch.Tensor], params: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    """peft renames and joins the experts' adapters, so each element is found again by its value."""
    values, order = torch.cat([p.detach().flatten().float() for p in params]).sort()
    gradients = torch.cat([p.grad.flatten() for p in params])[order]
    places = {name: torch.searchsorted(values, tensor) for name, tensor in adapters.items()}
    assert all(values[places[name]].equal(tensor) for name, tensor in adapters.items()), "peft left a tensor out"
    return {name: gradients[place].float() for name, place in places.items()}


def settings_of(name: str, case: Case) -> str:
    text = f'{RECIPE}\n[model]\nfrom = "tests/reference/{case.model}"\nz_loss_coef = {case.z_weight}\n'
    if case.targets:
        text += f"\n[lora]\nrank = {RANK}\nalpha = {ALPHA}\ntargets = {json.dumps(case.targets)}\n"
        text += f'quantize = "{"nf4" if case.nf4 else "none"}"\nfrom = "tests/reference/adapted/{name}"\n'
    if case.teacher:
        text += f'\n[distill]\nteacher = "tests/reference/{case.teacher}"\n'
        text += f"weight = {case.weight}\ntemperature = {case.temperature}\n"
    return text


def write_case(folder: Path, case: Case) -> None:
    torch.manual_seed(3000)
    (folder / "expected").mkdir(parents=True, exist_ok=True)
    (folder / "run.toml").write_text(settings_of(folder.name, case))
    model, teacher = load(case.model), load(case.teacher) if case.teacher else None
    if case.nf4:
        round_to_nf4(model)
    if adapters := random_adapters(case):
        write_peft_folder(folder, case, adapters)
        model = peft.PeftModel.from_pretrained(model, folder, is_trainable=True).double().eval()
    params = {name: p for name, p in model.named_parameters() if p.requires_grad}
    for p in params.values() if adapters else ():
        # peft joins the gates' and the up projections' Bs as a block diagonal, whose zeros are no parameters.
        p.register_hook((p.detach() != 0).mul)

    groups = [{"params": [p], "weight_decay": 0.1 if p.dim() > 1 else 0.0} for p in params.values()]
    optimizer = torch.optim.AdamW(groups, lr=2e-3, betas=(0.9, 0.95), eps=1e-8)
    tokens = torch.frombuffer(bytearray((HERE / case.model / "tokens.bin").read_bytes()[1024:]), dtype=torch.int16)
    figures = []
    for step, batch in zip(range(1, STEPS + 1), tokens.long().unfold(0, SEQ + 1, SEQ).split(BATCH)):
        value, losses = objective(case, model, teacher, batch)
        value.backward()
        if step == 1 and adapters:
            save_file(gradients_by_value(adapters, list(params.values())), folder / "expected/gradients.safetensors")
        elif step == 1:
            save_file({name: p.grad.float() for name, p in params.items()}, folder / "expected/gradients.safetensors")
        norm = torch.nn.utils.clip_grad_norm_(params.values(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
        figures.append({"step": step, **losses, "grad_norm": norm.item()})
    versions = {module.__name__: module.__version__ for module in (transformers, peft, bitsandbytes)}
    (folder / "expected/steps.json").write_text(json.dumps({**versions, "steps": figures}, indent=1) + "\n")
    print(f"{folder.name}: loss {figures[0]['loss']:.4f} -> {figures[-1]['loss']:.4f}")


if __name__ == "__main__":
    for chosen in sys.argv[2:] or CASES:
        write_case(Path(sys.argv[1], "adapted", chosen), CASES[chosen])
