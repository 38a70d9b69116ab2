"""The reference cases, through the real command. LOCKSTEP_TEST_DEVICE=cuda runs them on a GPU."""

import itertools
import os
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.reference import check_reference

HERE = Path(__file__).parent
CASES = ("gpt2", "llama", "qwen2", "qwen3")
ROUTED = ("mixtral", "qwen3-moe")
EVERY_CASE = "LOCKSTEP_EVERY_CASE" in os.environ
SETTINGS = ["data.micro_batch=4"]
DEVICE = os.environ.get("LOCKSTEP_TEST_DEVICE", "cpu")
LAUNCHER = check_reference.MPIRUN if DEVICE == "cpu" else str(HERE.parent / "support/mpirun-one-gpu.sh")


# Each axis alone, with the ranks that it takes.
AXES = {
    "data": (2, ""),
    "tensor": (2, "parallel.tensor=2"),
    "sequence": (2, "parallel.tensor=2 parallel.sequence=true"),
    "ring": (2, "parallel.context=2"),
    "ulysses": (2, "parallel.context=2 parallel.context_mode=ulysses"),
    "pipeline": (2, "parallel.pipeline=2"),
}
SAME_AXIS = ({"tensor", "sequence"}, {"ring", "ulysses"})
SCHEDULES = [(2, f"parallel.pipeline=2 parallel.schedule={name}") for name in ("gpipe", "interleaved", "zero-bubble")]


HIERARCHICAL = "parallel.collectives=hierarchical parallel.ranks_per_node=2"
SHARDED = [
    *((2, f"parallel.zero={stage}") for stage in (1, 2, 3)),
    (3, f"parallel.zero=3 {HIERARCHICAL}"),
    (4, f"parallel.zero=1 parallel.context=2 {HIERARCHICAL}"),
    (4, "parallel.zero=3 parallel.pipeline=2 parallel.schedule=zero-bubble"),
]


def mix(*names, more=""):
    return 2 ** len(names), " ".join([*(AXES[name][1] for name in names), more])


class Reference(unittest.TestCase):
    def check(self, layouts, cases=CASES, in_turn=False):
        """Each layout is a rank count and some settings. In turn, each takes one case and not all."""
        with ThreadPoolExecutor(2) as pool:
            runs = {
                (case, ranks, words): pool.submit(
                    check_reference.check,
                    HERE / case,
                    ranks,
                    [f"run.device={DEVICE}", *SETTINGS, *words.split()],
                    LAUNCHER,
                )
                for i, (ranks, words) in enumerate(layouts)
                for case in ([cases[i % len(cases)]] if in_turn and not EVERY_CASE else cases)
            }
            for label, run in runs.items():
                with self.subTest(label):
                    self.assertIn(f"on {DEVICE}", run.result())

    @unittest.skipUnless(DEVICE == "cpu", "a GPU takes the shorter list")
    def test_ranks_and_micro_batches(self):
        self.check([(ranks, f"data.micro_batch={size}") for ranks in (1, 2, 3) for size in (1, 2, 4)], in_turn=True)

    def test_precisions(self):
        self.check([(ranks, f"run.precision={p} ") for ranks in (1, 2) for p in ("fp32", "bf16")])

    @unittest.skipUnless(DEVICE == "cpu", "a GPU takes the shorter list")
    def test_each_axis_and_every_pair(self):
        pairs = [mix(*pair) for pair in itertools.combinations(AXES, 2) if set(pair) not in SAME_AXIS]
        self.check([*AXES.values(), *SCHEDULES])
        self.check(pairs, in_turn=True)

    @unittest.skipUnless(DEVICE == "cpu", "a GPU takes the shorter list")
    def test_sizes_of_three_and_all_axes(self):
        threes = [(3, "parallel.context=3"), (3, "parallel.pipeline=3 parallel.schedule=interleaved")]
        self.check([*threes, mix("data", "sequence", "ring", "pipeline")])

    def test_zero_and_hierarchical_collectives(self):
        if DEVICE == "cpu":
            self.check([*SHARDED, mix("data", "sequence", "ring", more="parallel.zero=3 parallel.shard_group=2")])
        else:
            self.check([(n, f"{words} run.precision={p}") for n, words in SHARDED for p in ("fp32", "bf16")], ["llama"])

    @unittest.skipUnless(DEVICE == "cuda", "no GPU")
    def test_axes_schedules_and_mixes_over_nccl(self):
        mixes = [
            mix("sequence", "ring", "pipeline", more="parallel.schedule=interleaved parallel.tensor_pieces=2"),
            mix("data", "ulysses", "pipeline", more="parallel.schedule=zero-bubble memory.recompute=full"),
        ]
        layouts = [*AXES.values(), *SCHEDULES, *mixes]
        for precision in ("fp32", "bf16"):
            self.check(
                [(n, f"{words} data.micro_batch=12 run.precision={precision}") for n, words in layouts], ["llama"]
            )

    def test_offload(self):
        kinds = ["optimizer", "weights", "activations", "optimizer,weights,activations"]
        alone = [(1, f"memory.offload={kind} memory.offload_pace=1e6") for kind in kinds]
        with tempfile.TemporaryDirectory() as disk:
            self.check([*alone, (2, f"{alone[-1][1]} memory.offload_dir={disk} parallel.zero=3")])

    def test_fp8(self):
        mixed = mix("data", "sequence", more="parallel.zero=3 memory.recompute=selective")
        self.check([(1, "run.precision=fp8")])
        self.check([(mixed[0], f"{mixed[1]} run.precision=fp8")], in_turn=True)

    def test_experts(self):
        split = [(1, ""), (2, "parallel.expert=2"), (4, f"parallel.expert=4 {HIERARCHICAL}")]
        self.check(
            [(n, f"{words} data.micro_batch=6 run.precision={p}") for n, words in split for p in ("fp32", "bf16")],
            ROUTED,
        )

    @unittest.skipUnless(DEVICE == "cpu", "a GPU takes the shorter list")
    def test_experts_with_each_other_axis(self):
        others = [(4, words) for _, words in (*AXES.values(), *SCHEDULES)]
        others += [(4, "parallel.expert_tensor=2"), (4, "parallel.zero=3 memory.recompute=full")]
        self.check([(n, f"{words} parallel.expert=2 data.micro_batch=6") for n, words in others], ROUTED, in_turn=True)
