"""lockstep tokenize."""

import gzip
import json
import os
import random
import signal
import struct
import subprocess
import sys
import zlib
from array import array
from pathlib import Path
from unittest import mock

import pyarrow
import pyarrow.parquet
import tokenizers

from tests.support.command import FAULTS, LOCKSTEP, CommandTest
from tests.support.texts import END, START, WORDS, ids_of, write_spacing_tokenizer, write_tokenizer

TEXTS = ["all ranks keep", "in naïve step", "with one another"]
LINES = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in TEXTS)


def wrapped(*texts):
    return [[START, *ids_of(text), END] for text in texts]


class TokenizeTest(CommandTest):
    def setUp(self):
        super().setUp()
        write_tokenizer(self.dir / "words")

    def write(self, files):
        for name, data in files.items():
            (self.dir / name).parent.mkdir(parents=True, exist_ok=True)
            (self.dir / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return list(files)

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


class Tokenize(TokenizeTest):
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
            self.assert_refused(self.tokenize("--overwrite", f"cut.jsonl.{name}"), f"cut.jsonl.{name} cannot be read")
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


class Ids(TokenizeTest):
    def test_tokens_that_only_the_config_lists_get_their_ids(self):
        added = {str(len(WORDS) + i): {"content": token} for i, token in enumerate(["<think>", "</think>"])}
        config = {"added_tokens_decoder": added, "eos_token": "<end>", "additional_special_tokens": ["<tool>"]}
        self.write({"words/tokenizer_config.json": json.dumps(config), "a.txt": "<think>all</think><tool>"})
        self.assertEqual(self.documents("a.txt"), [[START, 12, *ids_of("all"), 13, 14, END]])

    def test_a_long_document_has_the_ids_of_the_whole(self):
        folder = write_spacing_tokenizer(self.dir / "spacing")
        draw = random.Random(0)
        texts = ["".join(draw.choices(letters, k=k)) for letters, k in (("aab, \n", 200_000), ("ab", 1_100_000))]
        self.write({"a.txt": texts[0], "b.txt": texts[1], "a.jsonl": json.dumps({"text": texts[0]})})
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        whole = [[*tokenizer.encode(text).ids, 0] for text in texts]
        self.assertTrue(self.documents("a.txt", "b.txt", "a.jsonl", "--tokenizer=spacing") == [*whole, whole[0]])


class Outputs(TokenizeTest):
    PLAIN = ["a.bin", "a.bin.sums", "a.idx", "a.idx.sums", "a.tokenizer"]

    def listing(self):
        return sorted(path.name for path in (self.dir / "out").iterdir())

    def test_each_file_has_its_checksums(self):
        (self.dir / "a.jsonl").write_text(1000 * (json.dumps({"q": "all ranks", "text": "keep"}) + "\n"))
        self.documents("a.jsonl", "--prompt-field=q")
        for path in (self.dir / f"out/a.{kind}" for kind in ("bin", "idx", "mask")):
            data = path.read_bytes()
            sums = [zlib.crc32(data[at : at + 4096]) for at in range(0, len(data), 4096)]
            expected = struct.pack(f"<6sHQ{len(sums)}I", b"LSSUMS", 1, len(data), *sums)
            self.assertEqual(Path(f"{path}.sums").read_bytes(), expected)
        self.documents("a.jsonl")
        self.assertEqual(self.listing(), self.PLAIN)

    def test_output_in_an_inputs_folder_is_no_input(self):
        self.write({"out/a.jsonl": LINES})
        for pattern in ("out", "out", "./out/*"):
            self.assertEqual(self.documents(pattern), wrapped(*TEXTS))
        done = self.tokenize("out/a.bin", "--overwrite")
        self.assert_refused(done, "out/a.bin", "an input")
        self.assertNotIn("--overwrite", done.stderr)

    def test_shards_share_one_record_which_has_the_end_token_used(self):
        self.documents("text.txt", "--eos=step")
        self.documents("text.txt", "--eos=step", "--out=out/b")
        self.documents("text.txt", "--out=out/c")
        a, b, c = (self.dir / f"out/{name}.tokenizer" for name in "abc")
        self.assertEqual((a.samefile(b), a.samefile(c)), (True, False))
        line, body = a.read_bytes().split(b"\n", 1)
        header = json.loads(line)
        self.assertEqual((header["version"], header["name"]), (1, "words"))
        size = header["files"]["tokenizer.json"]
        self.assertEqual(body[:size], (self.dir / "words/tokenizer.json").read_bytes())
        config = json.loads(body[size:])
        self.assertEqual((config["eos_token"], config["tokenizer_class"]), ("step", "PreTrainedTokenizerFast"))

    def test_a_live_draft_is_kept_and_a_killed_one_removed(self):
        os.mkfifo(self.dir / "pipe")
        process = self.start_on_pipe()
        self.assert_refused(self.tokenize("text.txt"), "another tokenize", "out/a")
        self.documents("text.txt", "--out=out/b", prefix="out/b")
        self.assertEqual(len(list(self.dir.glob("out/.*"))), 1)
        process.send_signal(signal.SIGKILL)
        process.wait()
        self.documents("text.txt", "--out=out/b", prefix="out/b")
        self.assertEqual(self.listing(), [name.replace("a", "b", 1) for name in self.PLAIN])

    def start_on_pipe(self):
        """It waits for a writer, which never comes."""
        command = [LOCKSTEP, "tokenize", "pipe", "--tokenizer=words", "--out=out/a"]
        process = subprocess.Popen(command, cwd=self.dir)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        self.until(lambda: list(self.dir.glob("out/.*/bin")), "no draft appears")
        return process

    def test_a_kill_among_the_renames_leaves_no_mixed_set(self):
        (self.dir / "a.jsonl").write_text(json.dumps({"q": "all", "text": "ranks"}))
        for rename in (1, 3, 5):
            self.documents("a.jsonl", "--prompt-field=q")
            fault = ["env", f"LD_PRELOAD={FAULTS}", f"FAULT=rename *out/* kill {rename}"]
            done = self.launch(*fault, LOCKSTEP, "tokenize", "a.jsonl", "--tokenizer=words", "-oout/a", "--overwrite")
            self.assertEqual(done.returncode, -signal.SIGKILL)
            self.assertFalse({"a.bin", "a.mask"} & set(self.listing()))
            self.assertEqual(self.tokenize("a.jsonl").returncode, 0)
            self.assertEqual(self.listing(), self.PLAIN)
