"""Hugging Face folders as users have them, and exports."""

import json
import math
import shutil

from tests.checkpoint.folders import QUICK, REFERENCE, FolderTest, renamed
from tests.reference.check_reference import read_safetensors
from tests.support import texts
from tests.support.command import FAULTS, LOCKSTEP, CommandTest


def stack_experts(tensors):
    """As transformers 5 holds them in memory."""
    stacked = {name.replace("block_sparse_moe", "mlp"): t for name, t in tensors.items() if ".experts." not in name}
    for block in {name.split(".experts.")[0] for name in tensors if ".experts." in name}:
        gate, up, down = ("w1", "w3", "w2") if "sparse" in block else ("gate_proj", "up_proj", "down_proj")
        count = tensors[f"{block}.gate.weight"][0][0]
        for name, kinds in (("gate_up_proj", (gate, up)), ("down_proj", (down,))):
            parts = [tensors[f"{block}.experts.{expert}.{kind}.weight"] for expert in range(count) for kind in kinds]
            rows, cols = parts[0][0]
            stacked[f"{block.replace('block_sparse_moe', 'mlp')}.experts.{name}"] = (
                [count, len(kinds) * rows, cols],
                b"".join(raw for _, raw in parts),
            )
    return stacked


class Folders(FolderTest):
    def test_a_head_of_its_own_outweighs_a_config_that_says_tied(self):
        self.folder("qwen2", tie_word_embeddings=True)
        self.assert_transformers_loss("qwen2")
        self.assertIs(self.exported_config()["tie_word_embeddings"], False)

    def test_a_tied_table_may_be_stored_as_the_head_or_twice(self):
        self.folder("llama", renamed("model.embed_tokens", "lm_head"))
        self.assert_transformers_loss("llama")
        self.folder("llama", lambda t: t | {"lm_head.weight": t["model.embed_tokens.weight"]})
        self.assert_transformers_loss("llama")
        self.assertIs(self.exported_config()["tie_word_embeddings"], True)

    def test_stacked_experts(self):
        for case in ("qwen3-moe", "mixtral"):
            self.folder(case, stack_experts)
            self.assert_transformers_loss(case)

    def test_names_from_under_pytorchs_wrappers(self):
        self.folder("qwen3", renamed(r"^((?:model\.layers\.\d+\.)?)", r"module._orig_mod.\1_orig_mod."))
        self.assert_transformers_loss("qwen3")

    def test_a_window_as_long_as_the_sequence_hides_nothing(self):
        self.folder("mixtral", sliding_window=48)
        self.assert_transformers_loss("mixtral")
        self.assertEqual(self.exported_config()["sliding_window"], 48)

    def test_only_a_setting_makes_the_vocabulary_grow(self):
        self.folder("qwen2", vocab_size=300)
        self.assert_refused(self.first_step("qwen2"), "embed_tokens.weight has shape [257, ")

    def test_a_name_on_the_hub_is_found_in_the_local_cache(self):
        words = ("llama", "model.from=owner/name")
        home = ["env", "-u", "HF_HUB_CACHE", "-u", "HUGGINGFACE_HUB_CACHE", "HF_HOME=hf"]
        self.assert_refused(self.first_step(*words, before=home), "hf download owner/name")
        snapshot = self.folder("llama", at="hf/hub/models--owner--name/snapshots/0a1b")
        (snapshot.parents[1] / "refs").mkdir()
        (snapshot.parents[1] / "refs/main").write_text("0a1b")
        self.assert_transformers_loss(*words, before=home)
        (snapshot / "model.safetensors").unlink()
        self.assert_refused(self.first_step(*words, before=["env", "HF_HUB_CACHE=hf/hub"]), "has no weights")

    def test_a_name_of_both_a_preset_and_a_folder_is_refused(self):
        self.folder("llama", at="tiny")
        self.assert_refused(self.train(ranks=1), "./tiny", "model.from=preset:tiny")
        self.assert_refused(self.launch(LOCKSTEP, "eval", "tiny", "data.valid=text.txt"), "./tiny")
        self.assertIn("random weights", self.succeed("model.from=preset:tiny", ranks=1).stdout)
        self.assert_transformers_loss("llama", "model.from=./tiny")

    def test_eval_and_sample_need_only_the_checkpoint(self):
        folder = self.folder("llama")
        texts.write_tokenizer(folder)
        (folder / "additional_chat_templates").mkdir()
        (folder / "additional_chat_templates/tools.jinja").write_text("{{ tools }}")
        self.assert_transformers_loss("llama")
        evaluate = [LOCKSTEP, "eval", "run", f"data.valid={REFERENCE / 'llama/tokens.bin'}", "eval.batches=1", *QUICK]
        before = self.output(*evaluate)
        shutil.rmtree(folder)
        self.assertEqual(self.output(*evaluate), before)
        text = self.output(LOCKSTEP, "sample", "run", "--prompt=all   ranks", "--tokens=1", *QUICK)
        self.assertTrue(text.startswith("all ranks"), text)
        self.exported_config()
        self.assertEqual((self.dir / "out/additional_chat_templates/tools.jinja").read_text(), "{{ tools }}")


class Exports(CommandTest):
    def export(self, run, out):
        self.output(LOCKSTEP, "export", run, out)
        return json.loads((self.dir / out / "config.json").read_text())

    def loss_of(self, source):
        words = ["data.valid=text.txt", "data.seq_len=16", "data.global_batch=4", "eval.batches=0", *QUICK]
        return json.loads(self.output(LOCKSTEP, "eval", source, "--json", *words))["loss"]

    def test_a_branch_may_change_the_vocabulary_and_the_rotary_base_and_a_resume_may_not(self):
        self.succeed(ranks=1)
        changes = ["model.vocab=300", "model.rope_theta=1000001"]
        for change in changes:
            self.assert_refused(self.train(change, "run.steps=5", ranks=1), change.split("=")[0], "checkpoint.from")
        branch = ["checkpoint.from=run", "checkpoint.with_optimizer=false", "optimizer.lr=0", "run.steps=1"]
        self.assert_refused(self.train(*branch, "run.dir=less", "model.vocab=200", ranks=1), "model.vocab")
        self.succeed(*branch, "run.dir=more", *changes, ranks=1)
        self.export("run", "before")
        config = self.export("more", "after")
        self.assertEqual((config["vocab_size"], config["rope_theta"]), (300, 1000001))
        before, after = (read_safetensors(self.dir / out / "model.safetensors") for out in ("before", "after"))
        for name, (_, values) in before.items():
            self.assertTrue(after[name][1][: len(values)] == values, name)

    def test_only_a_branch_may_drop_mtp_blocks(self):
        self.succeed("model.mtp_layers=1", ranks=1)
        self.assert_refused(self.train("run.steps=5", ranks=1), "model.mtp_layers is 0 and was 1", "checkpoint.from")
        branch = ["checkpoint.from=run", "run.dir=branch", "run.steps=5"]
        self.assert_refused(self.train(*branch, "model.mtp_layers=2", ranks=1), "model.mtp_layers is 2 and was 1")
        self.succeed(*branch, ranks=1)
        self.assertNotIn("num_nextn_predict_layers", self.export("branch", "out"))

    def test_with_one_expert_for_each_token_the_router_learns(self):
        words = ["model.experts=4", "model.top_k=1", "model.router_aux_loss_coef=0", "run.save_gradients=gradients"]
        self.succeed(*words, ranks=1)
        _, gradient = read_safetensors(self.dir / "gradients")["model.layers.0.block_sparse_moe.gate.weight"]
        self.assertGreater(math.hypot(*gradient), 1e-4)
        self.export("run", "out")
        self.assertEqual(self.loss_of("out"), self.loss_of("run"))

    def test_a_killed_export_leaves_no_model_and_the_next_one_clears_up(self):
        self.succeed(ranks=1)
        done = self.launch(LOCKSTEP, "export", "run", "whole")
        self.assertIn("holds no tokenizer", done.stderr)
        expected = {path.name: path.read_bytes() for path in (self.dir / "whole").iterdir()}
        for number, victim in enumerate(("*/model-00002*", "*/*.index.json*", "*/config.json*")):
            out = self.dir / f"out{number}"
            fault = ["env", f"LD_PRELOAD={FAULTS}", f"FAULT=rename {victim} kill"]
            self.assertEqual(self.launch(*fault, LOCKSTEP, "export", "run", out, "--shard-size=300KB").returncode, -9)
            self.assertFalse((out / "config.json").exists())
            (out / "tokenizer.json").write_text("{}")
            self.assert_refused(self.launch(LOCKSTEP, "export", "run", out), "already holds tokenizer.json")
            (out / "tokenizer.json").unlink()
            self.output(LOCKSTEP, "export", "run", out)
            self.assertTrue({path.name: path.read_bytes() for path in out.iterdir()} == expected)
