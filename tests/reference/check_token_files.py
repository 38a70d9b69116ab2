"""Checks that files which datatrove, litData and numpy write give the batches of Megatron's. It needs those and torch.

python -m tests.reference.check_token_files
"""

import json
import random
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from datatrove.pipeline.tokens.tokenizer import TokenizedFile
from litdata.streaming import Cache
from litdata.streaming.item_loader import TokensLoader

from tests.data.test_token_formats import END, write_megatron
from tests.support.command import LOCKSTEP


def write_datatrove(folder, documents, width):
    file = TokenizedFile(str(folder), "a.ds", tokenizer_name_or_path="gpt2", save_final_metadata=True, token_size=width)
    for document in documents:
        file.write(document, None)
    file.close()


def write_litdata(folder, documents, as_array):
    cache = Cache(str(folder), chunk_size=40, item_loader=TokensLoader())
    for number, document in enumerate(documents):
        cache[number] = as_array(document)
    cache.done()
    cache.merge()


def write_dolma(folder, ids, dtype):
    file = np.memmap(folder / "part-0-00000.npy", dtype, "w+", shape=len(ids))
    file[:] = ids
    file.flush()


def write_numpy(folder, ids, version):
    with open(folder / "a.npy", "wb") as file:
        np.lib.format.write_array(file, ids, version)


def batch_of(source, *words):
    settings = ["model.from=tiny", "model.vocab=30000", "data.seq_len=16", "data.global_batch=40"]
    command = [LOCKSTEP, "inspect", "--json", "--step=1", *settings, "data.mask_documents=true", *words]
    lines = subprocess.check_output([*command, f"data.train={source}"]).splitlines()
    return [(line["ids"], line["document_ends"]) for line in map(json.loads, lines)]


def main(scratch):
    draw = random.Random(0)
    documents = [[*draw.choices(range(2, 30000), k=draw.randrange(3, 20)), END] for _ in range(80)]
    ids = np.concatenate(documents)
    write_megatron(scratch, documents)
    expected = batch_of(scratch / "a")

    def check(write, *arguments, pattern="", words=()):
        folder = Path(tempfile.mkdtemp(dir=scratch))
        write(folder, *arguments)
        assert batch_of(folder / pattern, *words) == expected, (write, arguments[1:])

    for width in (2, 4):
        check(write_datatrove, documents, width)
    for dtype in (np.uint16, np.int16, np.uint32, np.int32, np.int64):
        check(write_litdata, documents, lambda document, dtype=dtype: np.array(document, dtype))
        for version in ((1, 0), (2, 0), (3, 0)):
            check(write_numpy, ids.astype(dtype), version, pattern="*.npy", words=[f"data.eos={END}"])
    for dtype in (torch.uint16, torch.int16, torch.int32, torch.int64):
        check(write_litdata, documents, lambda document, dtype=dtype: torch.tensor(document, dtype=dtype))
    for dtype in (np.uint16, np.uint32):
        check(write_dolma, ids, dtype, words=[f"data.eos={END}"])
    print("all give the same batch")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
