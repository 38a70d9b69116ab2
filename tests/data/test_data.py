"""Blends, ramps and large corpora in whole runs."""

import json
import os
import resource
import subprocess

from tests.support.command import LOCKSTEP, CommandTest

WIDE = ["model.vocab=4000", "model.hidden=16"]


class Data(CommandTest):
    def cursors(self):
        facts = json.loads(self.launch(LOCKSTEP, "inspect", "--json", "run").stdout)
        return {cursor["source"]: cursor["tokens"] for cursor in facts["cursors"]}

    def test_more_steps_and_one_more_source_repeat_no_sample(self):
        self.write_ids("a.bin", 0, 513)
        self.write_ids("b b.bin", 1000, 2049)
        self.assertIn("a.bin: 100%; 513 tokens, 0.499 epochs", self.succeed(*WIDE, "data.train=a.bin").stdout)
        before = [self.batch(step) for step in range(1, 5)]
        done = self.succeed(*WIDE, 'data.train=[3, "b b.bin", 1, "a.bin"]', "run.steps=12", ranks=1)
        self.assertIn("a.bin: 25%; 513 tokens, 0.749 epochs", done.stdout)
        batches = [self.batch(step) for step in range(1, 13)]
        self.assertEqual(batches[:4], before)
        firsts = [sequence["ids"][0] for batch in batches for sequence in batch]
        self.assertEqual(len(set(firsts)), 48)
        from_a = sum(first < 1000 for first in firsts)
        self.assertAlmostEqual(from_a, 16 + 8, delta=1)
        self.assertEqual(self.cursors(), {"a.bin": 16 * from_a, "b b.bin": 16 * (48 - from_a)})

    def test_a_ramp_resumes_and_then_sequences_grow(self):
        ramp = ["data.global_batch=8", "data.ramp=[2,4]", "data.ramp_until=[1,3]", "data.shuffle=false"]
        self.succeed(*ramp, "run.dir=whole")
        self.succeed(*ramp, "run.stop_after=2")
        self.succeed(*ramp)
        self.assertEqual(self.steps(), self.steps("whole"))
        self.assertEqual([step[-1] // 16 for step in self.steps()], [2, 6, 10, 18])
        plan = self.launch(LOCKSTEP, "plan", "--json", "run/settings.toml", "plan.cluster=cpu", "plan.gpus=2")
        self.assertEqual(json.loads(plan.stdout)["tokens"], 18 * 16)
        self.succeed(*ramp, "run.steps=5", "data.seq_len=32")
        self.assertEqual((self.batch(5)[0]["token"], self.cursors()), (18 * 16, {"text.txt": 34 * 16}))

    def test_an_end_that_no_document_can_have_is_refused(self):
        self.assert_refused(self.train("data.mask_documents=true", "data.eos=256", ranks=1), "data.eos", "of 256")

    def test_a_file_that_has_changed_is_refused_and_one_that_was_touched_is_not(self):
        self.write_ids("a.bin", 0, 4000)
        self.succeed(*WIDE, "data.train=a.bin", "run.stop_after=1", ranks=1)
        os.utime(self.dir / "a.bin", (0, 0))
        self.assertEqual(self.succeed(*WIDE, "data.train=a.bin", "run.stop_after=2", ranks=1).stderr, "")
        with open(self.dir / "a.bin", "r+b") as file:
            file.seek(4000)
            file.write(bytes(8))
        self.assert_refused(self.train(*WIDE, "data.train=a.bin"), "a.bin has changed", "another name")
        self.assertEqual(self.checkpoints(), ["1", "2"])

    def test_sources_with_equal_contents_start_and_resume(self):
        for i in range(4096):
            self.write_ids(f"equal/{i}.bin", 0, 200)
        blend = ", ".join(f'1, "equal/{i}.bin"' for i in range(4096))
        for stop in (1, 2):
            self.succeed(f"data.train=[{blend}]", f"run.stop_after={stop}", ranks=1)
        self.assertEqual(sorted(self.cursors().values()), [0] * 4088 + [16] * 8)

    def peak_mib(self, source, *more):
        """With few descriptors to spare."""
        words = [f"data.train={source}", "data.global_batch=64", "run.steps=10", "checkpoint.every=0", *WIDE]
        process = subprocess.Popen(
            self.command(*words, *more, ranks=1),
            cwd=self.dir,
            stdout=subprocess.DEVNULL,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)),
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.wait()
        self.assertEqual(status, 0)
        return usage.ru_maxrss / 1024

    def test_memory_follows_neither_the_number_of_files_nor_their_size(self):
        (self.dir / "many").mkdir()
        for name, tokens in [("huge", 10**12), ("small", 1000), *((f"many/{i}", 10**8) for i in range(10000))]:
            with open(self.dir / f"{name}.bin", "wb") as file:
                file.truncate(2 * tokens)
        usual = self.peak_mib("small.bin")
        self.assertLess(self.peak_mib("huge.bin"), usual + 16)
        self.assertLess(self.peak_mib("many/*.bin"), usual + 16)
        self.assertLess(self.peak_mib("huge.bin", "data.pack=documents", "data.eos=0"), usual + 16)
