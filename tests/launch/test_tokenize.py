"""lockstep tokenize."""

import gzip
import json
import os
import struct
import sys
from array import array
from unittest import mock

import pyarrow
import pyarrow.parquet

from tests.launch.command import LOCKSTEP, CommandTest
from tests.launch.texts import END, START, ids_of, write_tokenizer

TEXTS = ["all ranks keep", "in naïve step", "with one another"]
LINES = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in TEXTS)


def wrapped(*texts):
    return [[START, *ids_of(text), END] for text in texts]


class Tokenize(CommandTest):
    def setUp(self):
        super().setUp()
        write_tokenizer(self.dir / "words")

    def tokenize(self, *words):
        return self.launch(LOCKSTEP, "tokenize", "--tokenizer=words", "--out=out/a", *words)

    def documents(self, *words, prefix="out/a"):
        done = self.tokenize("--overwrite", *words)
        self.assertEqual(done.returncode, 0, done.stderr)
        index = (self.dir / f"{prefix}.idx").read_bytes()
        code, sequences, entries = struct.unpack_from("<BQQ", index, 17)
        ids = array({8: "H", 4: "i"}[code], (self.dir / f"{prefix}.bin").read_bytes())
        offsets = [at // ids.itemsize for at in struct.unpack_from(f"<{sequences}q", index, 34 + 4 * sequences)]
        starts = [[*offsets, len(ids)][i] for i in struct.unpack_from(f"<{entries}q", index, 34 + 12 * sequences)]
        return [list(ids[start:end]) for start, end in zip(starts, starts[1:], strict=False)]

    def test_every_kind_of_file_as_people_save_it(self):
        folder = self.dir / "my corpus"
        folder.mkdir()
        (folder / "1.jsonl").write_bytes(("\ufeff" + LINES.replace("\n", "\r\n\r\n")).encode())
        (folder / "2.jsonl.gz").write_bytes(gzip.compress(LINES.rstrip().encode()))
        (folder / "3.json.zst").write_bytes(pyarrow.compress(LINES.encode(), "zstd", asbytes=True))
        pyarrow.parquet.write_table(pyarrow.table({"url": [1, 2, 3], "text": TEXTS}), folder / "4.parquet")
        (folder / "5.txt").write_text("\r\n \r\n\r\n".join(TEXTS), encoding="utf-16")
        with mock.patch.dict(os.environ, HOME=str(self.dir)):
            self.assertEqual(self.documents("~/my corpus", "--split=paragraph"), 5 * wrapped(*TEXTS))
        self.assertEqual(self.documents("my corpus/5*", "--split=line"), wrapped(*TEXTS))
        self.assertEqual(self.documents("my corpus/5.txt", "--eos=none"), [[START, *ids_of(" ".join(TEXTS))]])

    def test_a_long_document_stays_one_and_wide_ids_stay_whole(self):
        text = "all ranks keep in step " * 120000
        (self.dir / "a.txt").write_text(text)
        (self.dir / "a.jsonl").write_text(json.dumps({"text": text}))
        self.assertTrue(self.documents("a.txt", "a.jsonl") == wrapped(text, text))
        write_tokenizer(self.dir / "words", unused_ids=70000)
        self.assertEqual(self.documents("a.txt")[0][:2], [START, 70003])

    def test_prompts_have_no_loss_and_documents_are_held_out(self):
        (self.dir / "a.jsonl").write_text(3 * (json.dumps({"q": "all ranks", "a": "keep"}) + "\n"))
        words = ["a.jsonl", "--prompt-field=q", "--field=a", "--valid-out=out/b", "--valid-every=3"]
        self.assertEqual(self.documents(*words, prefix="out/b"), wrapped("all ranks keep"))
        settings = ["model.from=tiny", "data.train=out/a", "data.seq_len=9", "data.global_batch=1"]
        batch = self.launch(LOCKSTEP, "inspect", "--json", "--step=1", *settings, "data.mask_documents=true")
        answer = [*ids_of("keep"), END]
        self.assertEqual(json.loads(batch.stdout)["targets"], [-1, -1, *answer, -1, -1, -1, *answer])
        self.assertEqual(json.loads(batch.stdout)["document_ends"], [5, 9])
        facts = json.loads(self.launch(LOCKSTEP, "inspect", "--json", "out/*").stdout)
        self.assertEqual([facts[key] for key in ("files", "documents", "tokens", "without_loss")], [2, 3, 15, 9])

    def test_a_bad_record_is_named_and_nothing_is_lost(self):
        (self.dir / "good.jsonl").write_text(LINES)
        self.documents("good.jsonl")
        before = {path: path.read_bytes() for path in (self.dir / "out").iterdir()}
        self.assert_refused(self.tokenize("good.jsonl"), "out/a.bin exists", "--overwrite")
        faults = {b"{oops": "JSON", b'{"body": ""}': "body", b'{"text": 5}': "string", b'{"text": "\xff"}': "Unicode"}
        for line, cause in {**faults, b"[" * 100000: "JSON"}.items():
            (self.dir / "bad.jsonl").write_bytes(LINES.encode() + b"\n" + line)
            self.assert_refused(self.tokenize("--overwrite", "good.jsonl", "bad.jsonl"), "bad.jsonl:5", cause)
        (self.dir / "bad.txt").write_bytes("all\nnaïve".encode("latin-1"))
        self.assert_refused(self.tokenize("--overwrite", "bad.txt"), "bad.txt:2", "--encoding")
        (self.dir / "pointer.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
        self.assert_refused(self.tokenize("--overwrite", "pointer.parquet"), "pointer.parquet is not Parquet")
        for name, packed in (("gz", gzip.compress(LINES.encode())), ("zst", pyarrow.compress(LINES.encode(), "zstd"))):
            (self.dir / f"cut.jsonl.{name}").write_bytes(bytes(packed)[:-12])
            self.assert_refused(self.tokenize("--overwrite", f"cut.jsonl.{name}"), f"cut.jsonl.{name}")
        self.assertEqual({path: path.read_bytes() for path in (self.dir / "out").iterdir()}, before)
        self.assertEqual(self.documents("bad.jsonl", "--skip-bad"), wrapped(*TEXTS))
        self.assertEqual(self.documents("bad.txt", "--encoding=latin-1"), wrapped("all naïve"))

    def test_what_is_missing_is_named(self):
        self.assert_refused(self.tokenize("none*.txt"), "none*.txt")
        self.assert_refused(self.tokenize("text.txt", "--tokenizer=."), "tokenizer.json")
        self.assert_refused(self.tokenize("text.txt", "--eos=<stop>"), "<stop>", "--eos")
        bare = self.dir / "bare"
        bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
        bare.chmod(0o755)
        with mock.patch.dict(os.environ, LOCKSTEP_PYTHON=str(bare)):
            self.assert_refused(self.tokenize("text.txt"), "pip install tokenizers pyarrow")
        with mock.patch.dict(os.environ, LOCKSTEP_PYTHON="no-python"):
            self.assert_refused(self.tokenize("text.txt"), "no-python", "LOCKSTEP_PYTHON")
