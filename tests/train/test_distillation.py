"""Distillation through the command: metrics, checkpoints, plans and refusals."""

import json
import shutil
from pathlib import Path

from tests.support.command import LOCKSTEP, SMALL, CommandTest

REFERENCE = Path(__file__).resolve().parents[1] / "reference"
TAUGHT = ["model.vocab=257", "distill.teacher=teacher", "distill.temperature=2"]


class Distillation(CommandTest):
    def setUp(self):
        super().setUp()
        shutil.copytree(REFERENCE / "deepseek-v3", self.dir / "teacher", ignore=shutil.ignore_patterns("expected"))

    def test_a_run_resumes_exactly_and_its_checkpoints_need_no_teacher(self):
        self.succeed(*TAUGHT, "run.dir=whole", "guard.check_every=2", ranks=1)
        self.succeed(*TAUGHT, "run.stop_after=2", ranks=1)
        self.succeed(*TAUGHT, "data.valid=valid.txt", ranks=1)
        self.assertEqual(self.steps(), self.steps("whole"))
        self.assertEqual([line["distill_loss"] > 0 for line in self.metrics() if "loss" in line], [True] * 4)
        facts = json.loads(self.output(LOCKSTEP, "inspect", "--json", "run"))
        self.assertEqual(facts["parameters"], self.metrics()[0]["setup"]["parameters"])

        shutil.rmtree(self.dir / "teacher")
        self.assertEqual(self.weights(), self.weights("whole"))
        validated = [line["valid_loss"] for line in self.metrics() if "valid_loss" in line]
        for source in ("run", "run/settings.toml"):
            found = json.loads(self.output(LOCKSTEP, "eval", "--json", source, "run.device=cpu"))
            self.assertAlmostEqual(found["loss"], validated[-1], delta=1e-5)

    def test_a_model_that_teaches_itself_has_no_divergence_and_no_gradient(self):
        self.succeed("model.from=teacher", "model.layers=0", "optimizer.lr=0.01", "run.dir=first", ranks=1)
        self.output(LOCKSTEP, "export", "first", "self")
        words = ["model.from=self", "model.layers=0", *TAUGHT, "distill.teacher=self", "distill.weight=1"]
        self.succeed(*words, "run.steps=1", ranks=1)
        step = next(line for line in self.metrics() if "loss" in line)
        self.assertLess(max(abs(step["distill_loss"]), step["grad_norm"]), 1e-5)
        self.assertGreater(step["loss"], 1)

    def test_the_search_and_verify_take_a_teacher(self):
        words = [*SMALL, *TAUGHT, "model.layers=3", "lora.rank=2"]
        plans = self.output(LOCKSTEP, "plan", "--search", "--json", *words, "plan.gpus=2", "plan.cluster=cpu")
        self.assertTrue(json.loads(plans)[0]["fits"])
        self.assertIn("trains as one rank does", self.output(LOCKSTEP, "verify", *words))

    def test_a_teacher_that_cannot_teach_is_refused(self):
        def refused(*words):
            return self.train(*TAUGHT, *words, ranks=1)

        self.assert_refused(refused("model.vocab=256"), "distill.teacher", "model.vocab=257")
        self.assert_refused(refused("distill.teacher=nowhere"), "distill.teacher=nowhere")
        self.assert_refused(refused("distill.teacher=tiny", "model.vocab=256"), "no weights")
        self.assert_refused(self.train("distill.weight=1", ranks=1), "distill.weight needs distill.teacher")

        shutil.copytree(self.dir / "teacher", self.dir / "student")
        for folder, tokens in (("teacher", "ab"), ("student", "ba")):
            (self.dir / folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
        self.assert_refused(refused(), "its bytes")
        self.write_ids("ids.bin", 0, 200)
        student = ["model.from=student", "model.layers=0", "data.train=ids.bin", "data.format=uint16"]
        self.assert_refused(refused(*student), "another tokenizer")
