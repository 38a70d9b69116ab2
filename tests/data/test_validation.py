"""Held-out data in whole runs."""

import json
import math

from tests.checkpoint.test_history import OneRank
from tests.support.command import LOCKSTEP
from tests.support.texts import write_spacing_tokenizer


class Validation(OneRank):
    def evaluate(self, *words):
        found = json.loads(self.output(LOCKSTEP, "eval", "--json", "run", *words))
        return found["loss"], found["tokens"]

    def test_the_sample_covers_all_files_at_any_batch_and_eval_weighs_all_of_each_source(self):
        (self.dir / "valid.txt").write_text("With one another all ranks keep in step. " * 200)
        (self.dir / "zoo.txt").write_text("ZXQJ#%&@" * 1025)
        words = ["data.valid=[valid.txt,zoo.txt]", "optimizer.lr=0.01", "run.steps=20"]
        self.succeed(*words, "run.stop_after=19")
        easy, hard = (self.evaluate(f"data.valid={name}")[0] for name in ("valid.txt", "zoo.txt"))
        self.assertGreater(hard, easy + 2)
        self.assertEqual(self.evaluate()[1], 16384)
        self.assertAlmostEqual(self.evaluate("data.valid=[3,valid.txt,1,zoo.txt]")[0], 0.75 * easy + 0.25 * hard, 5)

        losses = []
        for batch, ranks in ((1, 1), (6, 2)):
            last = ["optimizer.lr=0", f"data.global_batch={batch}", f"run.dir=b{batch}", "checkpoint.from=run"]
            self.succeed(*words, *last, ranks=ranks)
            line = next(line for line in self.metrics(run=f"b{batch}") if "valid_loss" in line)
            self.assertEqual(line["valid_tokens"], 256 * 16)
            losses.append(line["valid_loss"])
        self.assertAlmostEqual(*losses, places=5)
        self.assertAlmostEqual(losses[0], (easy + hard) / 2, delta=0.05)

    def test_each_source_has_its_own_loss_at_any_layout(self):
        (self.dir / "zoo.txt").write_text("ZXQJ#%&@" * 40)
        (self.dir / "unused.txt").write_text("0123456789" * 7)
        blend = "data.valid=[3,valid.txt,1,zoo.txt,0,unused.txt]"
        self.succeed(blend, "optimizer.lr=0.01", "parallel.context=2", "data.global_batch=6", ranks=4)
        line = next(line for line in self.metrics() if "valid_loss" in line)
        alone = {name: self.evaluate(f"data.valid={name}")[0] for name in ("valid.txt", "zoo.txt", "unused.txt")}
        self.assertEqual(list(line["valid_loss_by_source"]), list(alone))
        for name, loss in alone.items():
            self.assertAlmostEqual(line["valid_loss_by_source"][name], loss, places=5)
            self.assertAlmostEqual(line["valid_bits_per_byte_by_source"][name], loss / math.log(2), places=5)
        self.assertAlmostEqual(line["valid_bits_per_byte"], line["valid_loss"] / math.log(2), places=5)
        self.assertEqual(line["valid_tokens"], (51 + 19) * 16)

    def test_bits_per_byte_count_the_text_of_the_targets(self):
        write_spacing_tokenizer(self.dir / "pieces")
        (self.dir / "ab.txt").write_text(" ".join(["ab"] * 33))  # each " ab" is one token
        self.output(LOCKSTEP, "tokenize", "ab.txt", "--tokenizer=pieces", "--out=ab", "--eos=none")
        self.succeed("data.valid=ab", "data.train=synthetic")
        line = next(line for line in self.metrics() if "valid_loss" in line)
        self.assertAlmostEqual(line["valid_bits_per_byte"], line["valid_loss"] / math.log(2) / 3, places=5)
        found = json.loads(self.output(LOCKSTEP, "eval", "--json", "run"))
        self.assertAlmostEqual(found["bits_per_byte"], line["valid_bits_per_byte"], places=5)
        self.assertNotIn("bits", self.output(LOCKSTEP, "eval", "--json", "run", "data.valid=synthetic"))

    def test_data_without_targets_is_refused_before_the_first_step(self):
        (self.dir / "padding.txt").write_text("0" * 100)
        self.assert_refused(self.train("data.valid=padding.txt", "data.ignore_ids=48"), "no target")
        self.assertFalse((self.dir / "run").exists())

    def test_a_glob_that_matches_the_validation_file_is_refused(self):
        self.assert_refused(self.train("data.train=*.txt", "data.valid=valid.txt"), "valid.txt is in data.train")

    def test_a_split_holds_out_the_last_documents_of_each_source_for_good(self):
        self.write_ids("a.bin", 0, 1000)
        self.write_ids("b.bin", 1000, 50)
        words = ["model.vocab=2000", "data.train=[9,a.bin,1,b.bin]", "data.eos=799", "data.global_batch=16"]
        done = self.succeed(*words, "data.split=[8,2]", "run.steps=8")
        self.assertIn("a.bin: 90%; 800 tokens", done.stdout)
        self.assertRegex(done.stdout, r"valid +a.bin: 100%; 200 tokens; 1 file of \w+ with 16-bit ids")
        rows = [row for step in range(1, 9) for row in self.batch(step)]
        self.assertEqual({id for row in rows for id in row["targets"]}, {*range(1, 785), *range(1001, 1033)})
        line = next(line for line in self.metrics() if "valid_loss" in line)
        self.assertAlmostEqual(self.evaluate()[0], line["valid_loss"], places=5)
        self.assertEqual(line["valid_tokens"], 192)
        self.assert_refused(self.train(*words, "run.steps=9"), "has held out", "data.split")
        self.assert_refused(self.train(*words, "data.split=[1]"), "data.split needs")
        self.assert_refused(self.train(*words, "data.split=[8,2]", "data.valid=valid.txt"), "set one of them")
