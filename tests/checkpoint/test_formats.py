"""Stored checkpoints of each format, which make_fixture.py made."""

import json
import os
import re
import shutil
from pathlib import Path

import h5py

from tests.checkpoint.make_fixture import FIXTURES, checksums
from tests.support.command import LOCKSTEP, MPIRUN, CommandTest

HERE = Path(__file__).parent
SHARED_EXPERTS = "format-1-shared-experts"  # saved as lockstep_moe


class Fixtures(CommandTest):
    def copy(self, name):
        """Returns what its own program made of it."""
        shutil.copytree(HERE / name, self.dir / name)
        return json.loads((HERE / name / "expected.json").read_text())

    def format_of(self, path):
        return json.loads(self.output(LOCKSTEP, "inspect", path, "--json"))["format"]

    def assert_same_loss(self, *models):
        words = ["data.valid=synthetic", "data.seq_len=8", "data.global_batch=2", "eval.batches=1", "--json"]
        losses = (json.loads(self.output(LOCKSTEP, "eval", path, *words))["loss"] for path in models)
        self.assertAlmostEqual(*losses, delta=1e-6)

    def test_each_exports_and_resumes_as_under_its_own_program_and_is_pruned_in_its_turn(self):
        for name in FIXTURES:
            with self.subTest(name):
                expected = self.copy(name)
                self.assertEqual(self.format_of(name), int(name.split("-")[1]))
                self.output(LOCKSTEP, "export", name, f"{name}-out")
                if name.startswith("format-1"):  # release 0.1 did not write that a model has no such tokens
                    config = self.dir / f"{name}-out/config.json"
                    config.write_text(re.sub(r'  "[be]os_token_id": null,\n', "", config.read_text()))
                if name != SHARED_EXPERTS:
                    self.assertEqual(checksums(self.dir / f"{name}-out"), expected["export"])
                words = ["run.stop_after=0", "checkpoint.every=1", "checkpoint.keep=1"]
                done = self.output(*MPIRUN, "-n", "2", LOCKSTEP, "train", f"{name}/settings.toml", *words)
                self.assertRegex(done, "weights of .*step-00000002")
                for got, loss in zip(self.steps(name), expected["losses"], strict=True):
                    self.assertAlmostEqual(got[1], loss, delta=1e-6)
                self.assertEqual((self.checkpoints(name), self.format_of(name)), (["4", "5"], 2))

    def test_format_1_is_branched_from_evaluated_and_sampled(self):
        name = "format-1-adamw"
        expected = self.copy(name)
        words = ["run.dir=branch", f"checkpoint.from={name}", "parallel.tensor=1", "run.stop_after=3"]
        self.output(LOCKSTEP, "train", f"{name}/settings.toml", *words, "data.micro_batch=2")
        self.assertAlmostEqual(self.steps("branch")[0][1], expected["losses"][2], delta=1e-6)
        self.output(LOCKSTEP, "export", name, "out")
        self.assert_same_loss(name, "out")
        self.assertIn("step-00000002", self.launch(LOCKSTEP, "sample", name, "--tokens", "2").stderr)

    def test_a_mixture_that_had_no_class_exports_as_one_that_fits(self):
        self.copy(SHARED_EXPERTS)
        self.output(LOCKSTEP, "export", SHARED_EXPERTS, "out")
        self.assertEqual(json.loads((self.dir / "out/config.json").read_text())["model_type"], "glm4_moe")
        self.assertIn(b"mlp.experts.2.down_proj.weight", (self.dir / "out/model.safetensors").read_bytes())
        self.assert_same_loss(SHARED_EXPERTS, "out")

    def test_h5py_reads_the_checkpoint_that_it_opened_from_within_another(self):
        """The other has files of the same names."""
        self.copy("format-2")
        self.output(LOCKSTEP, "export", "format-2", "out")
        self.output(LOCKSTEP, "train", "format-2/settings.toml", "run.stop_after=3")
        (self.dir / "format-2/checkpoints/step-00000002").rename(self.dir / "moved")
        exported = (self.dir / "out/model.safetensors").read_bytes()
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(self.dir / "format-2/checkpoints/step-00000003")
        weights = h5py.File("../../../moved/index.h5")["weights"]
        self.assertEqual(len(weights), 16)
        for name, values in weights.items():
            self.assertTrue(values[...].tobytes() in exported, name)
