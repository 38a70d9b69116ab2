"""LoRA through the command: checkpoints, the base's fingerprint, exports and refusals."""

import json
import shutil
import struct
from pathlib import Path

from tests.support.command import LOCKSTEP, CommandTest

TESTS = Path(__file__).resolve().parents[1]
ADAPTED = ["model.from=base", "model.layers=0", "lora.rank=2", "lora.alpha=6", "optimizer.lr=0.01"]
VALID = ["data.valid=valid.txt", "data.seq_len=16", "data.global_batch=4", "eval.sequences=8", "run.device=cpu"]


def tensor_names(path):
    data = path.read_bytes()
    return set(json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]])) - {"__metadata__"}


class Lora(CommandTest):
    def use_base(self, case, name="base"):
        shutil.copytree(TESTS / "reference" / case, self.dir / name, ignore=shutil.ignore_patterns("expected"))

    def adapt(self, *words, ranks=1):
        return self.train(*ADAPTED, *words, ranks=ranks)

    def loss_of(self, *words):
        return json.loads(self.output(LOCKSTEP, "eval", "--json", *words, *VALID))["loss"]

    def test_a_resume_at_another_layout_goes_on_alike_and_a_changed_base_is_refused(self):
        self.use_base("qwen2")
        self.succeed(*ADAPTED, "run.dir=whole", "guard.check_every=2", "run.deterministic=true", ranks=1)
        self.succeed(*ADAPTED, "run.stop_after=2", "parallel.tensor=2")
        facts = json.loads(self.output(LOCKSTEP, "inspect", "--json", "run"))
        self.assertLess(facts["parameters"], self.metrics()[0]["setup"]["parameters"] / 10)

        # One bit, in the middle of the file.
        path = self.dir / "base/model.safetensors"
        original = path.read_bytes()
        at = len(original) // 2 + 1500
        path.write_bytes(original[:at] + bytes([original[at] ^ 1]) + original[at + 1 :])
        self.assert_refused(self.adapt(), "another base")
        self.assert_refused(self.launch(LOCKSTEP, "export", "run", "out"), "another base", "--base")
        path.write_bytes(original)

        self.assert_refused(self.adapt("lora.alpha=4"), "lora.alpha=6")
        self.assert_refused(self.adapt("lora.rank=0"), "lora.rank=2")
        self.assert_refused(self.adapt("lora.targets=q_proj"), "lora.targets leaves out")
        self.assert_refused(self.launch(LOCKSTEP, "average", "mean", "run", "whole"), "adapters")
        (self.dir / "base").rename(self.dir / "moved")
        self.succeed(*ADAPTED, "model.from=moved", "parallel.zero=3")
        self.assert_same_losses("whole", 1e-5)

    def test_the_merged_model_and_the_exported_adapters_have_the_run_s_loss(self):
        for case, more in (("gpt2", "lora.quantize=nf4"), ("gpt-oss", "lora.targets=.*")):
            with self.subTest(case):
                self.use_base(case, case)
                words = [*ADAPTED, f"model.from={case}", more]
                self.succeed(*words, f"run.dir={case}-run", ranks=1)
                loss = self.loss_of(f"{case}-run")
                self.assertGreater(abs(loss - self.loss_of(*words, "run.dir=none")), 0.05)

                self.output(LOCKSTEP, "export", f"{case}-run", f"{case}-merged")
                self.assertAlmostEqual(self.loss_of(f"{case}-merged"), loss, delta=1e-5)
                names = [tensor_names(self.dir / name / "model.safetensors") for name in (case, f"{case}-merged")]
                self.assertEqual(*names)

                self.output(LOCKSTEP, "export", "--adapter", f"{case}-run", f"{case}-peft")
                self.assertEqual(self.loss_of(*words, "run.dir=none", f"lora.from={case}-peft"), loss)

    def test_exported_adapters_have_the_names_that_peft_loaded(self):
        case = TESTS / "reference/adapted/lora-stacked-experts"
        self.use_base("gpt-oss")
        self.succeed(*ADAPTED, "lora.targets=[o_proj,gate_up_proj,down_proj]", "run.steps=1", ranks=1)
        self.output(LOCKSTEP, "export", "--adapter", "run", "out")
        self.assertEqual(*(tensor_names(folder / "adapter_model.safetensors") for folder in (case, self.dir / "out")))
        config = json.loads((self.dir / "out/adapter_config.json").read_text())
        self.assertEqual((config["r"], config["lora_alpha"], config["target_modules"]), (2, 6, ["o_proj"]))
        self.assertEqual(config["base_model_name_or_path"], str((self.dir / "base").resolve()))
        self.assert_refused(self.launch(LOCKSTEP, "export", "--adapter", "run", "out"), "already holds")

    def test_adapters_are_exported_under_the_names_that_peft_finds_or_not_at_all(self):
        self.use_base("nemotron-h")
        self.succeed(*ADAPTED, "lora.targets=layers.0.mixer.in_proj", "run.steps=1", ranks=1)
        self.output(LOCKSTEP, "export", "--adapter", "run", "out")
        config = json.loads((self.dir / "out/adapter_config.json").read_text())
        self.assertEqual(config["target_modules"], ["model.layers.0.mixer.in_proj"])
        self.succeed(*ADAPTED, "run.dir=all", "run.steps=1", ranks=1)
        self.assert_refused(self.launch(LOCKSTEP, "export", "--adapter", "all", "none"), "peft", "out_proj")
        self.assertFalse((self.dir / "none").exists())

    def test_a_stored_checkpoint_of_adapters_still_merges(self):
        fixture = TESTS / "checkpoint/adapters-1"
        self.use_base("llama")
        self.output(LOCKSTEP, "export", "--base", "base", fixture / "step-00000002", "out")
        self.assertAlmostEqual(self.loss_of("out"), json.loads((fixture / "expected.json").read_text())["loss"], 4)

    def test_what_cannot_work_is_refused_by_name(self):
        self.use_base("llama")
        for words, *parts in (
            (["lora.targets=[q_proj,qkv]"], "`qkv`", "down_proj"),
            (["lora.targets=lm_head"], "tied"),
            (["lora.targets=*_proj"], "regular expression"),
            (["run.precision=fp8"], "run.precision=fp8"),
            (["optimizer.name=muon"], "optimizer.name=muon"),
            (["model.vocab=300"], "model.vocab"),
            (['optimizer.groups=[{match="model.norm.weight",lr_scale=2}]'], "matches no adapter"),
            ([f"lora.from={TESTS / 'reference/adapted/lora-llama'}"], "lora.from", "lora.rank=3"),
            (["model.from=tiny", "model.experts=2", "lora.targets=experts.0.w1"], "all of a block's experts"),
        ):
            with self.subTest(words):
                self.assert_refused(self.adapt(*words), *parts)
        self.assert_refused(self.train("lora.alpha=4", ranks=1), "lora.alpha needs lora.rank")
        self.succeed("run.dir=whole", "run.steps=1", ranks=1)
        self.assert_refused(self.train("lora.rank=2", "checkpoint.from=whole", ranks=1), "lockstep export")
        self.assert_refused(self.launch(LOCKSTEP, "export", "--adapter", "whole", "out"), "--adapter")
