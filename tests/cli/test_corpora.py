"""Which files lockstep tokenize reads, and as what."""

import bz2
import gzip
import json
import lzma
import subprocess

import pyarrow
import pyarrow.ipc

from tests.cli.test_tokenize import LINES, TEXTS, TokenizeTest, wrapped

RECORDS = [{"id": i, "text": text} for i, text in enumerate(TEXTS)]


class Corpora(TokenizeTest):
    def test_records_under_any_name_and_in_any_packing(self):
        # From a pipe, zstd does not know the size, and so declares the whole window.
        long_window = subprocess.check_output(["zstd", "-1", "--single-thread", "--long=28"], input=LINES.encode())
        rows = list(enumerate(TEXTS))
        with pyarrow.ipc.new_stream(sink := pyarrow.BufferOutputStream(), pyarrow.schema({"text": "string"})) as writer:
            writer.write_table(pyarrow.table({"text": TEXTS}))
        names = self.write(
            {
                "part-00000": "\n" + LINES,
                "comments-2020-01.zst": long_window,
                "pzstd.jsonl.zst": 2 * (b"\x50\x2a\x4d\x18\4\0\0\0skip" + long_window),
                "a.bz2": bz2.compress(LINES.encode()),
                "a.json.xz": lzma.compress(LINES.encode()),
                "joined.jsonl": "".join("\ufeff" + line for line in LINES.splitlines(keepends=True)),
                "array.json": json.dumps([{"text": text} for text in TEXTS], indent=1),
                "a.csv": "id,text\r\n"
                + "".join(f'{i},"{text}"\r\n'.replace(" ", "\r\n") for i, text in rows)
                + ",\r\n",
                "excel.csv": "\ufeffText ;id\n \n" + "".join(f"{text};{i},5\n" for i, text in rows),
                "table": "id\ttext\n" + "".join(f"{i}\t{text}\n" for i, text in rows),
                "a.arrow": sink.getvalue().to_pybytes(),
            }
        )
        self.assertEqual(self.documents(*names), (len(names) + 1) * wrapped(*TEXTS))

    def test_markup_never_becomes_a_document(self):
        faults = {
            "body.csv": ("id,body\n1,all\n", "no column `text`"),
            "ragged.csv": ("id,text\n1,all, ranks\n", "ragged.csv:2"),
            "quote.csv": ('id,text\n1,"all\n2,ranks\n', "quotes"),
            "part-00000": ('{"body": "all"}\n', "no field `text`"),
            "prose": ("all ranks\n", "--format"),
            "pointer.zst": ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        }
        for name, (text, cause) in faults.items():
            self.assert_refused(self.tokenize(*self.write({name: text}), "--field=text"), name, cause)
        self.assertEqual(len(self.documents("body.csv", "--format=text")), 1)
        self.assertEqual(
            len(self.documents(*self.write({"notes": "On images, text, and sound\n\nall, in, step\n"}))), 1
        )

    def test_a_data_sets_folder_gives_its_records_once(self):
        self.write({"set/README.md": "keep in step", "set/dataset_info.json": "{\n}", "set/train.jsonl": LINES})
        (self.dir / "set/zlink.jsonl").symlink_to("train.jsonl")
        self.assertEqual(self.documents("set", "set/*.jsonl", "./set/train.jsonl"), wrapped(*TEXTS))
        (self.dir / "set/more.jsonl").symlink_to("missing")
        self.assert_refused(self.tokenize("set", "--overwrite"), "more.jsonl", "link")

    def test_pages_and_code_are_never_dropped(self):
        self.write({"pages/1.md": TEXTS[0], "pages/2.md": TEXTS[1], "pages/log.gz": gzip.compress(TEXTS[2].encode())})
        self.assertEqual(self.documents("pages"), wrapped(*TEXTS))
        self.write({"code/a.py": TEXTS[0], "code/b.py": TEXTS[1], "code/package.json": '{"text": "all"}'})
        self.assert_refused(self.tokenize("code", "--overwrite"), "a.py", "package.json", "--format text")
        self.assertEqual(len(self.documents("code", "--format=text")), 3)

    def test_what_lies_beside_records_is_no_document(self):
        self.write({"wiki/AA/wiki_00": LINES, "wiki/AA/wiki_01": "", "wiki/LICENSE": "keep", "wiki/README.md": "all"})
        self.assertEqual(self.documents("wiki"), wrapped(*TEXTS))
        for name, text in {"download.log": "ok", "urls.txt": "all", "b.jsonl.incomplete": LINES}.items():
            self.write({f"wiki/{name}": text})
            self.assert_refused(self.tokenize("wiki", "--overwrite"), name)
            (self.dir / "wiki" / name).unlink()

    def test_records_are_known_by_their_start(self):
        files = {
            "array": json.dumps(RECORDS),
            "array.gz": gzip.compress(json.dumps(RECORDS, indent=2).encode()),
            "indented": "".join(json.dumps(record, indent=1) + "\n" for record in RECORDS),
            "spaced": "row id,text\n" + "".join(f"{i},{text}\n" for i, text in enumerate(TEXTS)),
        }
        self.assertEqual(self.documents(*self.write(files)), len(files) * wrapped(*TEXTS))
        prose = {"a": "[1] all ranks", "b": "{{keep}} in step", "c": "Well, all\nranks, keep\n", "d": '["all"] ranks'}
        self.assertEqual(len(self.documents(*self.write(prose))), len(prose))

    def test_markup_is_refused_with_no_field_named(self):
        faults = {
            "body.txt": ('{"body": "all"}\n', "no field `text`"),
            "part-1": ("id,body\n1,all\n", "no column `text`"),
            "strings": ('["all", "ranks"]', "not a JSON object"),
            "either": ("row id, text\n1, all\n", "--format csv"),
        }
        for name, (text, cause) in faults.items():
            self.assert_refused(self.tokenize(*self.write({name: text})), name, cause)

    def test_plain_text_has_no_field(self):
        self.assert_refused(self.tokenize("text.txt", "--field=text"), "text.txt", "plain text", "--field")

    def test_a_stray_quote_joins_no_rows(self):
        self.write({"a.tsv": 'id\ttext\n1\t"all\n2\tranks\n3\tkeep"\n', "b.tsv": 'id\ttext\n1\t"all\nranks"\n'})
        self.assert_refused(self.tokenize("a.tsv"), "a.tsv:4", "--format tsv")
        self.write({"a.jsonl": "".join(json.dumps({"text": text}) + "\n" for text in ('"all', "ranks", 'keep"'))})
        self.assertEqual(self.documents("a.tsv", "--format=tsv"), self.documents("a.jsonl"))
        self.assertEqual(len(self.documents("a.tsv", "--format=csv")), 1)
        self.assertEqual(self.documents("b.tsv"), wrapped("all ranks"))

    def test_arrows_file_format(self):
        table = pyarrow.Table.from_pylist(RECORDS)
        for name in ("a.arrow", "a.feather"):
            with pyarrow.ipc.new_file(self.dir / name, table.schema) as writer:
                writer.write_table(table, max_chunksize=2)
        self.assertEqual(self.documents("a.arrow", "a.feather"), 2 * wrapped(*TEXTS))

    def test_an_array_after_blank_lines(self):
        self.assertEqual(self.documents(*self.write({"a.json": "\n \n" + json.dumps(RECORDS)})), wrapped(*TEXTS))
