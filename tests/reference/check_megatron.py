"""Checks token files both ways against megatron-core, which needs torch.

python -m tests.reference.check_megatron [--write-fixture]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder
from tokenizers import Tokenizer

from tests.support.command import LOCKSTEP
from tests.support.texts import write_tokenizer

DOCUMENTS = [[[1, 2, 3], [70000, 5]], [[6]], [[7, 8]]]


def build(prefix, dtype):
    builder = IndexedDatasetBuilder(f"{prefix}.bin", dtype=dtype)
    for document in DOCUMENTS:
        for sequence in document:
            builder.add_item(torch.tensor(sequence))
        builder.end_document()
    builder.finalize(f"{prefix}.idx")


def theirs_load_here(folder):
    for dtype in (np.uint16, np.int32, np.int64):
        build(folder / "theirs", dtype)
        facts = json.loads(subprocess.check_output([LOCKSTEP, "inspect", "--json", folder / "theirs"]))
        ids = np.array([i for document in DOCUMENTS for sequence in document for i in sequence]).astype(dtype)
        assert (facts["first_ids"], facts["documents"]) == (ids.tolist(), len(DOCUMENTS)), facts


def ours_load_there(folder):
    texts = ["all ranks keep", "in step", "with one another"]
    (folder / "a.txt").write_text("\n".join(texts))
    for unused_ids in (0, 70000):
        tokenizer = write_tokenizer(folder / "tokenizer", unused_ids)
        options = ["--tokenizer", tokenizer, "--out", folder / "ours", "--split=line", "--overwrite"]
        subprocess.run([LOCKSTEP, "tokenize", folder / "a.txt", *options], check=True)
        dataset = IndexedDataset(str(folder / "ours"))
        decoder = Tokenizer.from_file(str(tokenizer / "tokenizer.json"))
        assert [decoder.decode(dataset[i].tolist()) for i in range(len(dataset))] == texts
        assert dataset.document_indices.tolist() == [0, 1, 2, 3]


if __name__ == "__main__":
    if "--write-fixture" in sys.argv:
        build(Path(__file__).parents[1] / "data/megatron/written", np.int32)
    with tempfile.TemporaryDirectory() as scratch:
        theirs_load_here(Path(scratch))
        ours_load_there(Path(scratch))
    print("each reads the other's files")
