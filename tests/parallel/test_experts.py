"""Mixtures of experts, through the real command."""

import json
import statistics
from pathlib import Path

from tests.support.command import LOCKSTEP, CommandTest

TEXT = Path(__file__).resolve().parents[2] / "LICENSE"
EXPERTS = ["model.experts=8", "model.expert_ffn=16", "model.hidden=32", "model.router_aux_loss_coef=0"]


class Experts(CommandTest):
    def lines(self, run, *words, ranks=1):
        self.succeed(*EXPERTS, f"run.dir={run}", *words, ranks=ranks)
        return [line for line in self.metrics(run=run) if "loss" in line]

    def test_each_method_evens_the_load_on_real_text(self):
        def busiest(run, *words):
            # At first all tokens look alike to the router, and nothing can spread them.
            long = [f"data.train={TEXT}", "data.seq_len=128", "data.micro_batch=4", "run.steps=300"]
            long += ["optimizer.lr=3e-3", "optimizer.warmup_steps=20", "run.threads=1"]
            return statistics.mean(line["expert_load_max"][0] for line in self.lines(run, *long, *words)[-20:])

        excess = busiest("none") - 1
        self.assertLess(busiest("loss", "model.router_aux_loss_coef=0.1") - 1, excess / 2)
        self.assertLess(busiest("bias", "model.router_bias_rate=0.01") - 1, excess / 2)

    def test_metrics_count_what_a_capacity_drops(self):
        self.assertEqual(self.lines("all")[0]["dropped_tokens"], 0)
        # All experts are chosen by each of 4 sequences of 16 tokens, and take 4 of them.
        line = self.lines("few", "model.top_k=8", "model.capacity_factor=0.25", "parallel.expert=2", ranks=2)[0]
        self.assertEqual(line["dropped_tokens"], 4 * 8 * 12)
        self.assertEqual((line["expert_load_max"], line["expert_load_min"]), ([1], [1]))

    def test_an_export_that_transformers_has_no_class_for_loads_again(self):
        own = ["model.shared_experts=1", "model.router_bias_rate=0.1", "data.shuffle=false"]
        self.lines("run", *own, "run.stop_after=3")
        self.assertIn("only Lockstep loads it", self.launch(LOCKSTEP, "export", "run", "out").stderr)
        self.assertEqual(json.loads((self.dir / "out/config.json").read_text())["model_type"], "lockstep_moe")
        resumed = self.lines("run", *own, "parallel.expert=2", ranks=2)[3]["loss"]
        (self.dir / "rest.txt").write_bytes((self.dir / "text.txt").read_bytes()[3 * 4 * 16 :])
        imported = self.lines("again", "model.from=out", "data.train=rest.txt", "data.shuffle=false")[0]["loss"]
        self.assertAlmostEqual(imported, resumed, places=5)

    def test_a_bias_may_be_frozen_but_not_lost(self):
        self.lines("run", "model.router_bias_rate=0.1", "run.stop_after=2")
        self.assert_refused(self.train(*EXPERTS), "model.router_bias is false and was true")
        self.assertEqual(len(self.lines("run", "model.router_bias=true")), 4)

    def test_a_loss_that_is_not_finite_hangs_no_rank(self):
        words = ["parallel.expert=2", "model.capacity_factor=1", "optimizer.lr=1e9", "run.steps=20"]
        self.assert_refused(self.train(*EXPERTS, *words), "lower optimizer.lr", status=1)

    def test_imported_weights_may_gain_a_bias(self):
        case = Path(__file__).resolve().parents[1] / "reference/mixtral"
        self.succeed(f"model.from={case}", "model.layers=0", "model.router_bias_rate=0.1", ranks=1)
        biased = self.losses()
        self.succeed(f"model.from={case}", "model.layers=0", "run.dir=plain", ranks=1)
        plain = [step[1] for step in self.steps("plain")]
        self.assertEqual(biased[0], plain[0])
        self.assertNotEqual(biased[1], plain[1])
