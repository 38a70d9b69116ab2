"""Training on the token files of other tools."""

import itertools
import json
import random
import struct
from array import array

from tests.support.command import LOCKSTEP, CommandTest

END = 1


def write_megatron(folder, documents):
    lengths = [len(document) for document in documents]
    offsets = [4 * start for start in itertools.accumulate(lengths[:-1], initial=0)]
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, 4, len(lengths), len(lengths) + 1)
    columns = array("i", lengths).tobytes() + array("q", [*offsets, *range(len(lengths) + 1)]).tobytes()
    (folder / "a.idx").write_bytes(header + columns)
    (folder / "a.bin").write_bytes(flat("i", documents))


def write_datatrove(folder, documents):
    (folder / "a.ds").write_bytes(flat("H", documents))
    (folder / "a.ds.index").write_bytes(array("Q", itertools.accumulate(map(len, documents))).tobytes())
    (folder / "a.ds.metadata").write_text("some/tokenizer|2\n")
    (folder / "b.ds").touch()


def write_litdata(folder, documents):
    chunks = []
    for number, items in ((9, documents[:3]), (10, documents[3:])):
        offsets = itertools.accumulate((4 * len(item) for item in items), initial=8 + 4 * len(items))
        data = array("I", [len(items), *offsets]).tobytes() + flat("i", items)
        chunks.append({"filename": f"chunk-0-{number}.bin", "chunk_bytes": len(data), "dim": sum(map(len, items))})
        (folder / chunks[-1]["filename"]).write_bytes(data)
    config = {"data_format": ["no_header_tensor:16"]}
    (folder / "index.json").write_text(json.dumps({"chunks": chunks, "config": config}))


def write_numpy(folder, documents):
    header = repr({"descr": "<i8", "fortran_order": False, "shape": (sum(map(len, documents)),)}).ljust(117) + "\n"
    (folder / "a.npy").write_bytes(b"\x93NUMPY\1\0\x76\0" + header.encode() + flat("q", documents))


def flat(code, documents):
    return array(code, itertools.chain(*documents)).tobytes()


class TokenFormats(CommandTest):
    def test_every_format_gives_the_losses_of_megatrons(self):
        draw = random.Random(0)
        documents = [[*draw.choices(range(2, 1000), k=draw.randrange(3, 20)), END] for _ in range(30)]
        by_id = [f"data.eos={END}"]
        formats = {  # those with an index get no data.eos, so only that can end their documents
            "megatron": (write_megatron, "/*", []),
            "datatrove": (write_datatrove, "/*", []),
            "litdata": (write_litdata, "", []),
            "numpy": (write_numpy, "/a.npy", by_id),
            "dolma": (lambda to, ids: (to / "part-0-00000.npy").write_bytes(flat("I", ids)), "", by_id),
            "uint16": (lambda to, ids: (to / "a").write_bytes(flat("H", ids)), "/a", [*by_id, "data.format=uint16"]),
            "uint32": (
                lambda to, ids: (to / "a.bin").write_bytes(flat("I", ids)),
                "/*",
                [*by_id, "data.format=uint32"],
            ),
        }
        common = ["model.vocab=1000", "model.hidden=16", "data.mask_documents=true", "checkpoint.every=0"]
        for name, (write, pattern, words) in formats.items():
            with self.subTest(name):
                (self.dir / name).mkdir()
                write(self.dir / name, documents)
                self.succeed(*common, *words, f"data.train={name}{pattern}", f"run.dir=run-{name}", ranks=1)
                self.assertEqual(self.steps(f"run-{name}"), self.steps("run-megatron"))

        self.assert_refused(self.train(*common, "data.train=uint32/a.bin", ranks=1), "32-bit", "data.format=uint32")
        for words in (["litdata"], ["uint32/a.bin", "data.format=uint32"], ["megatron/a.bin", "megatron/a.idx"]):
            facts = json.loads(self.output(LOCKSTEP, "inspect", "--json", *words))
            self.assertEqual((facts["tokens"], facts["id_bytes"]), (sum(map(len, documents)), 4))

    def test_records_lists_and_stray_text_are_not_trained_on(self):
        (self.dir / "mix").mkdir()
        (self.dir / "mix/a.bin").write_bytes(flat("H", [range(200)]))
        (self.dir / "mix/notes.txt").write_text("made on Monday")
        (self.dir / "a.jsonl").write_text(20 * '{"text": "all ranks keep in step"}\n')
        (self.dir / "list.txt").write_text(20 * "0.05 mix/a.bin\n")
        for source, cause in {
            "mix/*": "notes.txt is text",
            "a.jsonl": "lockstep tokenize",
            "list.txt": "blend",
        }.items():
            self.assert_refused(self.train(f"data.train={source}", ranks=1), cause)
