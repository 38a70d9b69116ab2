"""data.pack=documents in whole runs."""

import json
import random
from array import array

from tests.launch.test_growth import COUNTERS
from tests.support.command import LOCKSTEP, MPIRUN, SMALL, CommandTest

PACKED = ["data.pack=documents", "data.eos=0", "data.train=a.bin", "model.hidden=32", "model.ffn=32"]
PADDING = -1


class Packing(CommandTest):
    def command(self, *words, ranks=1, fault=None):
        return super().command(*PACKED, *words, ranks=ranks, fault=fault)

    def write_documents(self, name, lengths):
        """Each has its first token masked, and ends with 0."""
        dice = random.Random(name)
        documents = [[dice.randrange(1, 256) for _ in range(length - 1)] + [0] for length in lengths]
        (self.dir / f"{name}.bin").write_bytes(array("H", [id for ids in documents for id in ids]).tobytes())
        mask = bytes(at > 0 for length in lengths for at in range(length))
        (self.dir / f"{name}.mask").write_bytes(b"LSMASK\1\0" + mask)

    def test_a_recipe_reads_the_same_through_elastic_resumes_and_inspect_shows_it(self):
        dice = random.Random(0)
        self.write_documents("a", [dice.randint(5, 29) for _ in range(700)])
        self.write_documents("b", [dice.randint(9, 13) for _ in range(700)])
        phases = (
            '{from_step=5,data.train=[1,"a.bin",2,"b.bin"]},{from_step=8,data.seq_len=24},'
            '{from_step=11,data.pack="stream"}'
        )
        words = [f"phase=[{phases}]", "run.steps=12", "data.skip_steps=[[3,3]]", "data.mask_documents=true"]
        words += ["optimizer.lr=0.01", "model.experts=2", "model.top_k=1"]
        self.succeed(*words, "run.dir=whole", "checkpoint.every=0")
        words += ["checkpoint.every=1", "checkpoint.milestone=1"]
        self.succeed(*words, "run.stop_after=2", ranks=2)
        foreseen = {step: self.batch(step) for step in (4, 7, 10, 12)}
        self.succeed(*words, "run.stop_after=6", "parallel.context=2", ranks=4)
        self.succeed(*words, "parallel.zero=3", ranks=2)
        self.assert_same_losses("whole", 1e-5)
        for run in ("run", "whole"):
            self.assertEqual({step: self.batch(step, run) for step in foreseen}, foreseen)

        line = next(line for line in self.metrics() if line.get("step") == 7 and "loss" in line)
        rows = foreseen[7]
        self.assertEqual([row["padding"] for row in rows], [row["ids"].count(PADDING) for row in rows])
        self.assertEqual(line["padding"], sum(row["padding"] for row in rows) / 64)
        self.assertGreater(line["padding"], 0)
        ranked = self.output(LOCKSTEP, "eval", "run/checkpoints/step-00000006", "--step=7", "--json")
        losses = {row["sequence"]: row["loss"] for row in map(json.loads, ranked.splitlines())}
        targets = [sum(target >= 0 for target in row["targets"]) for row in rows]
        self.assertAlmostEqual(sum(losses[i] * n for i, n in enumerate(targets)) / sum(targets), line["loss"], 5)

    def test_epochs_do_not_count_padding(self):
        self.write_documents("a", [10] * 64)
        self.assertIn("640 tokens, 0.25 epochs", self.succeed().stdout)
        self.assertIn("640 tokens, 0.5 epochs", self.succeed("run.steps=8").stdout)
        self.assertEqual({line["padding"] for line in self.metrics() if "loss" in line}, {6 / 16})

    def test_data_that_does_not_tell_its_documents_is_refused_before_the_first_step(self):
        self.write_documents("a", [10] * 64)
        done = self.launch(LOCKSTEP, "train", *SMALL, "data.train=a.bin", 'phase={from_step=3,data.pack="documents"}')
        self.assert_refused(done, "the phase from step 3", "data.pack=documents needs data.eos", "a.bin")

    def test_a_bad_id_ends_only_the_step_that_holds_it_and_that_may_be_skipped(self):
        ids = array("H", ([1] * 15 + [0]) * 64)
        ids[16 * 9] = 999
        (self.dir / "a.bin").write_bytes(ids.tobytes())
        self.assert_refused(self.train("data.shuffle=false", ranks=2), "has id 999", "step 2 is saved")
        self.succeed("data.shuffle=false", "data.skip_steps=[[3,3]]", ranks=2)

    def test_a_ranks_reads_do_not_grow_with_the_global_batch(self):
        self.write_documents("a", [30, 34] * 6000)

        def bytes_read(ranks):
            job = [*SMALL, *PACKED, "data.seq_len=64", f"data.global_batch={32 * ranks}", "data.micro_batch=32"]
            job += ["run.steps=20", f"run.dir=run{ranks}", "checkpoint.every=0"]
            self.output(*MPIRUN, "-n", str(ranks), "env", f"LD_PRELOAD={COUNTERS}", LOCKSTEP, "train", *job)
            return json.loads((self.dir / f"counts-{ranks - 1}.json").read_text())["bytes_read"]

        self.assertLess(bytes_read(6), 1.1 * bytes_read(2))
