"""Measures how much of a trained model's gradient each order-independent sum loses.

    python3 benchmarks/summation.py HuggingFaceTB/SmolLM2-135M LICENSE

Each micro-batch is one sequence of the text. To stand for a large batch, the terms are weighted as those of
`--batch` micro-batches, and summed in fp64 for reference. Needs PyTorch and transformers.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

SAMPLE = 1 << 14  # elements of each tensor
GROWTH = 16  # of the largest element from one step to the next, for which a predicted scale must leave room


def on_grid(terms: torch.Tensor, quantum: float) -> torch.Tensor:
    return ((terms.double() / quantum).round().sum(0) * quantum).float()


def methods(batch: int) -> dict[str, Callable[[torch.Tensor, float], torch.Tensor]]:
    """Each takes a tensor's terms, and the largest element of any."""
    return {
        "fp32, in one order": lambda terms, _: sum(terms.unbind(), torch.zeros(terms.shape[1])),
        "int32, with a scale for each tensor": lambda terms, most: on_grid(terms, most * batch * GROWTH / 2**31),
        "fp64, on one grid of 2^-40": lambda terms, _: on_grid(terms, 2**-40),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--terms", type=int, default=8)
    parser.add_argument("--length", type=int, default=256)
    parser.add_argument("--batch", type=int, default=1024)
    options = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    ids = AutoTokenizer.from_pretrained(options.model)(options.text.read_text(), return_tensors="pt").input_ids
    torch.manual_seed(0)
    weights = list(model.parameters())
    places = [torch.randint(weight.numel(), (min(SAMPLE, weight.numel()),)) for weight in weights]
    samples: list[list[torch.Tensor]] = [[] for _ in weights]
    largest = [0.0] * len(weights)
    for sequence in ids[0, : options.terms * options.length].view(options.terms, 1, -1):
        gradients = torch.autograd.grad(model(sequence, labels=sequence).loss / options.batch, weights)
        for i, gradient in enumerate(gradients):
            samples[i].append(gradient.flatten()[places[i]])
            largest[i] = max(largest[i], gradient.abs().max().item())

    print("| Sum | Median error of an element | Worst tensor's error | Elements off by over 1% |\n|---|---|---|---|")
    for name, method in methods(options.batch).items():
        relative, worst = [], 0.0
        for sample, most in zip(samples, largest, strict=True):
            terms = torch.stack(sample)
            exact = terms.double().sum(0)
            error = method(terms, most) - exact
            relative.append((error / exact).abs()[exact != 0])
            worst = max(worst, (error.norm() / exact.norm()).item())
        errors = torch.cat(relative)
        print(f"| {name} | {errors.median():.0e} | {worst:.0e} | {(errors > 0.01).double().mean():.2%} |")


if __name__ == "__main__":
    main()
