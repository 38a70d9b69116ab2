"""What `tokenize` writes beside its tokens, as runs use it."""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path

from tests.cli.test_tokenize import TokenizeTest
from tests.support.command import LOCKSTEP
from tests.support.texts import END, WORDS, write_tokenizer

NARROW = ["model.hidden=32", "model.ffn=48"]


class TokenizedRuns(TokenizeTest):
    def setUp(self):
        super().setUp()
        dice = random.Random(0)
        lines = (" ".join(dice.choices(WORDS[3:], k=20)) for _ in range(1000))
        (self.dir / "corpus.txt").write_text("\n".join(lines))
        self.documents("corpus.txt", "--split=line", "--valid-out=out/a-valid")

    def command(self, *words, ranks=1, fault=None):
        return super().command(*NARROW, "data.train=out/a", *words, ranks=ranks, fault=fault)

    def test_a_glob_that_takes_in_the_held_out_documents_is_refused(self):
        done = self.train("data.train=out/*.bin", "data.valid=out/a-valid")
        self.assert_refused(done, "out/a-valid.bin is in data.train", "data.split")

    def test_the_tokenizer_is_exported_and_another_is_refused(self):
        self.succeed("run.stop_after=2")
        self.output(LOCKSTEP, "export", "run", "model")
        exported = json.loads((self.dir / "model/tokenizer.json").read_text())
        self.assertEqual(list(exported["model"]["vocab"]), WORDS)
        self.assertEqual(json.loads((self.dir / "model/config.json").read_text())["eos_token_id"], END)
        self.assertIn("ranks keep", self.output(LOCKSTEP, "sample", "run", "--prompt=ranks keep", "--tokens=2"))

        write_tokenizer(self.dir / "other", unused_ids=5)
        self.output(LOCKSTEP, "tokenize", "corpus.txt", "--tokenizer=other", "--out=out/b")
        for words in (
            ["data.train=out/b"],
            ["data.valid=out/b", "run.dir=new"],
            ["data.train=out/b", "model.from=model", "run.dir=new"],
        ):
            self.assert_refused(self.train(*words), "out/b.bin", "different tokenizers")
        for run in ("run", "run/settings.toml"):
            self.assert_refused(self.launch(LOCKSTEP, "eval", run, "data.valid=out/b"), "different tokenizers")

    def test_checksums_decide_whether_a_file_has_changed(self):
        self.succeed("run.stop_after=1")
        tokens = self.dir / "out/a.bin"
        whole = tokens.read_bytes()
        tokens.write_bytes(whole)
        self.assertEqual(self.succeed("run.stop_after=2").stderr, "")
        times = tokens.stat()
        tokens.write_bytes(whole[:9000] + bytes(20000) + whole[29000:])
        for run in ("run", "new"):
            self.assert_refused(self.train(f"run.dir={run}"), "out/a.bin", "at byte 8192", "a.bin.sums")
        os.utime(tokens, ns=(times.st_atime_ns, times.st_mtime_ns))
        self.assert_refused(self.train("run.steps=50"), "fails its checksum")
        tokens.write_bytes(whole + bytes(2))
        self.assert_refused(self.train(), f"{len(whole) + 2} bytes, and had {len(whole)}")

    def test_checksums_of_version_1_hold(self):
        shutil.copytree(Path(__file__).parents[1] / "data/tokenized-1", self.dir / "stored")
        self.output(LOCKSTEP, "inspect", "stored/words")
        mask = self.dir / "stored/words.mask"
        mask.write_bytes(mask.read_bytes()[:-1] + b"\0")
        self.assert_refused(self.launch(LOCKSTEP, "inspect", "stored/words"), "words.mask", "fails its checksum")

    def test_urls_are_refused_and_lost_output_fails(self):
        for word in ("s3://bucket/a.txt", "--out=gs://bucket/a", "--tokenizer=https://host/tokenizer.json"):
            self.assert_refused(self.tokenize("corpus.txt", word), "is a URL")
        with open("/dev/full", "w") as full:
            command = [LOCKSTEP, "tokenize", "corpus.txt", "--tokenizer=words", "--out=out/c"]
            done = subprocess.run(command, cwd=self.dir, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
        self.assert_refused(done, "No space left", status=1)
