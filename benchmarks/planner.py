#!/usr/bin/env python3
"""Prints how far `lockstep plan` is from step times that were measured or published.

planner.py shapes       on an H100: models that the preset was not fitted to, with their memory
planner.py cluster      as root: two hosts of the test cluster, after `lockstep bench machine` there
planner.py overlap      as root: experts on those hosts, over a link that takes as long as the kernels
planner.py rows         results of other software beside our plans for the same work; it runs nothing
planner.py published    results of other software on H100 clusters; it runs nothing
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from program import HERE, PROGRAM, ROOT, metrics_with, output_of

BRIEFLY = ["data.train=synthetic", "checkpoint.every=0", "run.steps=7"]

SHAPES = [  # the model, and its sequence length, micro-batch and global batch
    ("gpt2-774m", 1024, 16, 32),
    ("qwen3-0.6b", 2048, 8, 16),
    ("qwen2.5-0.5b", 512, 16, 64),
    ("llama3-3b model.layers=14", 4096, 2, 4),
    ("llama3-3b model.layers=14 run.precision=fp8", 4096, 2, 4),
    ("qwen2.5-7b model.layers=4 memory.recompute=full", 2048, 4, 8),
    ("llama3-70b model.layers=1 model.vocab=32000", 16384, 1, 2),
    ("mixtral-8x7b model.layers=1", 4096, 2, 8),
    ("mixtral-8x7b model.layers=1 run.precision=fp8", 4096, 2, 8),
    ("qwen1.5-moe-a2.7b model.layers=3 run.precision=fp8", 2048, 8, 16),
    ("llama3-3b model.layers=14 run.precision=fp8 run.fp8_scaling=block", 4096, 2, 4),
    ("gpt2-774m run.precision=fp8 run.fp8_scaling=block", 1024, 16, 32),
    ("llama3-3b model.layers=14 optimizer.name=muon", 4096, 2, 4),
    ("qwen1.5-moe-a2.7b model.layers=3 optimizer.name=muon", 2048, 8, 16),
    ("qwen3.5-0.8b", 4096, 2, 8),
    ("qwen3-next-80b-a3b model.layers=4 model.experts=64", 4096, 4, 8),
    ("kimi-linear-48b-a3b model.layers=4 model.experts=32", 4096, 4, 8),
    ("nemotron-h-8b model.layers=9", 4096, 2, 8),
]

SMALL = "model.from=tiny model.hidden=256 model.heads=8 model.kv_heads=4 model.ffn=768 data.seq_len=256"
SMALL += " data.micro_batch=8 data.global_batch=32 run.device=cpu run.threads=1"
LAYOUTS = ["parallel.zero=0", "parallel.zero=3", "parallel.tensor=2", "parallel.context=2", "parallel.pipeline=2"]

SPARSE = f"{SMALL} model.layers=2 model.top_k=2 model.expert_ffn=1536 parallel.expert=2"
SPARSE += " data.micro_batch=4 data.global_batch=96 run.steps=4"
EXPERTS = [2, 8]  # Top-2 routing of two experts is even, as a plan assumes. An untrained router of eight is not.

INTERLEAVED = "parallel.sequence=true parallel.zero=1 parallel.schedule=interleaved memory.recompute=auto"
LLAMA_405B = f"llama3-405b run.precision=fp8 parallel.tensor=8 parallel.chunks=8 {INTERLEAVED}"
QWEN_235B = f"qwen3-235b-a22b parallel.tensor=2 parallel.pipeline=8 parallel.expert=32 parallel.chunks=4 {INTERLEAVED}"
LLAMA_8B = "llama3-8b run.precision=fp8 parallel.zero=3 memory.recompute=auto"
DEEPSEEK = (
    "deepseek-v3 model.mtp_layers=0 run.precision=fp8 run.fp8_scaling=block parallel.tensor=2 parallel.pipeline=8"
)
ROWS = [  # the model and layout, GPUs, sequence length, batch, and published tokens/s for each H100
    (LLAMA_8B, 8, 8192, 128, 14451),
    (f"{LLAMA_8B} data.micro_batch=2", 8, 8192, 128, 14451),
    (f"{LLAMA_405B} parallel.pipeline=8 parallel.context=2", 1024, 8192, 1536, 328),
    (f"{LLAMA_405B} parallel.pipeline=16", 1024, 8192, 1536, 328),
    ("qwen3-30b-a3b parallel.expert=16 parallel.zero=1", 16, 4096, 1024, 13000),
    (QWEN_235B, 256, 4096, 2048, 2132),
    (f"{QWEN_235B} memory.expert_rows=1.25", 256, 4096, 2048, 2132),
    (f"{DEEPSEEK} parallel.expert=64 parallel.chunks=4 {INTERLEAVED}", 1024, 4096, 8192, 1412),
]

LENGTH, VOCAB = 4096, 131072
MEGATRON = [  # from Megatron-LM's README: heads, width, blocks, tensor, pipeline, GPUs, batch, TFLOP/s a GPU
    (16, 2048, 24, 1, 1, 48, 192, 409),
    (48, 6144, 32, 4, 1, 192, 192, 489),
    (64, 8192, 84, 8, 2, 768, 384, 420),
    (96, 12288, 96, 8, 6, 2304, 1152, 433),
    (144, 18432, 112, 8, 16, 6144, 3072, 460),
]
# What those sources leave open is the same for every row. Megatron overlaps tensor ranks' messages too.
UNSTATED = "parallel.sequence=true parallel.tensor_pieces=4 parallel.zero=1 parallel.schedule=interleaved"
UNSTATED += " parallel.overlap_passes=off memory.recompute=auto"


def plan(*words: str) -> Any:
    return json.loads(output_of(PROGRAM, "plan", "--json", *words))


def measure(launcher: list[str], words: list[str]) -> float:
    with tempfile.TemporaryDirectory() as run:
        output_of(*launcher, PROGRAM, "train", *BRIEFLY, *words, f"run.dir={run}")
        return float(statistics.median(line["step_s"] for line in metrics_with("loss", run) if line["step"] > 1))


def compare(name: str, planned: float, real: float, unit: str = "s") -> None:
    print(f"{name:50} planned {planned:8.4g} {unit}, real {real:8.4g} {unit}, {planned / real - 1:+.1%}", flush=True)


@contextmanager
def megatron_model(heads: int, width: int, blocks: int) -> Iterator[str]:
    """Gives the model's settings."""
    config = {"model_type": "gpt2", "n_head": heads, "n_embd": width, "n_layer": blocks, "n_positions": LENGTH}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        yield f"{folder} model.vocab={VOCAB} model.dropout=0"


def compare_shape(name: str, model: str, length: int, micro: int, batch: int) -> None:
    watch = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=200"]
    words = f"model.from={model} data.seq_len={length} data.micro_batch={micro} data.global_batch={batch}".split()
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as driver:
        try:
            seconds = measure([], words)
        finally:
            driver.terminate()
        used_mib = max(map(int, driver.communicate()[0].split()))
    planned = plan(*words)
    compare(name, planned["step_s"], seconds)
    compare("", planned["device_bytes"] / 2**30, used_mib / 2**10, "GiB")


def shapes() -> None:
    for shape in SHAPES:
        compare_shape(shape[0], *shape)
    with megatron_model(*MEGATRON[0][:3]) as model:
        compare_shape("one GPU's share of Megatron's smallest", model, LENGTH, 1, 4)


def cluster() -> None:
    for bandwidth in ("300mbit", "1gbit"):
        launcher = [str(ROOT / "tests/support/cluster.sh"), "1,1", bandwidth]
        with tempfile.NamedTemporaryFile(suffix=".toml") as machine:
            output_of(*launcher, PROGRAM, "bench", "machine", *SMALL.split(), "--out", machine.name)
            for layout in LAYOUTS:
                words = [*SMALL.split(), layout]
                planned = plan(*words, f"plan.cluster={machine.name}", "plan.gpus=2")
                compare(f"{bandwidth} {layout}", planned["step_s"], measure(launcher, words))


def compare_overlap(experts: int) -> None:
    model = [*SPARSE.split(), f"model.experts={experts}"]
    words = [*model, "plan.gpus=2", "parallel.ranks_per_node=1"]
    with tempfile.NamedTemporaryFile(suffix=".toml") as machine:

        def launcher_at(bandwidth: str) -> list[str]:
            # A link that has been idle lets a burst pass at once, which must be small beside a slice's message.
            launcher = ["env", "CLUSTER_BURST=32kb", str(ROOT / "tests/support/cluster.sh"), "1,1", bandwidth]
            output_of(*launcher, PROGRAM, "bench", "machine", *model, "--out", machine.name)
            return launcher

        words.append(f"plan.cluster={machine.name}")
        launcher_at("10gbit")
        alone = plan(*words, "parallel.overlap=false")
        bandwidth = f"{8 * alone['bytes_between_nodes'] / 2 / alone['compute_s'] / 1e6:.0f}mbit"
        launcher = launcher_at(bandwidth)
        for more in ("parallel.overlap=false", "parallel.overlap=true"):
            name = f"{experts} experts, {bandwidth}, {more}"
            compare(name, plan(*words, more)["step_s"], measure(launcher, [*words, more]))


def overlap() -> None:
    for experts in EXPERTS:
        compare_overlap(experts)


def rows() -> None:
    for model, gpus, length, batch, tokens_per_s in ROWS:
        planned = plan(*f"model.from={model} plan.gpus={gpus} data.seq_len={length} data.global_batch={batch}".split())
        name = f"{model.split()[0]}, {planned['layout']}{'' if planned['fits'] else ', DOES NOT FIT'}"
        compare(name, planned["tokens_per_s"] / gpus, tokens_per_s, "tokens/s")


def compare_published(machine: str) -> None:
    for heads, width, blocks, tensor, pipeline, gpus, batch, tflops in MEGATRON:
        with megatron_model(heads, width, blocks) as model:
            words = f"""model.from={model} data.seq_len={LENGTH} data.global_batch={batch} {UNSTATED}
                parallel.tensor={tensor} parallel.pipeline={pipeline} plan.gpus={gpus}"""
            planned = plan(*words.split(), f"plan.cluster={machine}")
        # Megatron counts attention as if it were not causal.
        flops = 72 * batch * LENGTH * blocks * width**2 * (1 + LENGTH / 6 / width + VOCAB / 12 / width / blocks)
        compare(f"GPT of {blocks} x {width} on {gpus}", planned["step_s"], flops / gpus / tflops / 1e12)

    # The Llama 3 paper's table 4 has 430 TFLOP/s a GPU, which we take to be counted as our MFU is.
    planned = plan(str(ROOT / "examples/llama3-405b.toml"), *UNSTATED.split(), f"plan.cluster={machine}")
    compare("Llama 3 405B on 8192", planned["step_s"], planned["step_s"] * planned["mfu"] * 989 / 430)


def published() -> None:
    for machine in ("dgx-h100", str(HERE / "stock_kernels.toml")):
        print(Path(machine).stem)
        compare_published(machine)


def main() -> None:
    parts = {part.__name__: part for part in (shapes, cluster, overlap, rows, published)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()


if __name__ == "__main__":
    main()
