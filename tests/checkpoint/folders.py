"""Reference cases saved again as Hugging Face folders of other forms."""

import json
import re
import shutil
import struct
from pathlib import Path

from tests.support.command import LOCKSTEP, CommandTest

REFERENCE = Path(__file__).resolve().parents[1] / "reference"
QUICK = ["run.device=cpu", "run.threads=1"]


def reference_weights(case):
    """Each tensor's shape and its bytes, which are BF16. `case` may be an absolute path."""
    data = (REFERENCE / case / "model.safetensors").read_bytes()
    start = 8 + struct.unpack("<Q", data[:8])[0]
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    return {name: (entry["shape"], data[start:][slice(*entry["data_offsets"])]) for name, entry in header.items()}


def write_weights(path, tensors):
    """A tensor that is not BF16 has its type after its bytes."""
    header, data = {}, bytearray()
    for name, (shape, raw, *dtype) in tensors.items():
        header[name] = {
            "dtype": dtype[0] if dtype else "BF16",
            "shape": shape,
            "data_offsets": [len(data), len(data) + len(raw)],
        }
        data += raw
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def renamed(old, new):
    return lambda tensors: {re.sub(old, new, name): tensor for name, tensor in tensors.items()}


class FolderTest(CommandTest):
    def folder(self, case, edit=dict, at="model", **fields):
        """A reference case, saved in another way."""
        path = self.dir / at
        path.mkdir(parents=True, exist_ok=True)
        config = json.loads((REFERENCE / case / "config.json").read_text())
        (path / "config.json").write_text(json.dumps(config | fields))
        write_weights(path / "model.safetensors", edit(reference_weights(case)))
        return path

    def first_step(self, case, *words, before=()):
        shutil.rmtree(self.dir / "run", ignore_errors=True)
        data = f"data.train={REFERENCE / case / 'tokens.bin'}"
        recipe = [REFERENCE / case / "run.toml", "model.from=model", data, "data.micro_batch=24"]
        return self.launch(*before, LOCKSTEP, "train", *recipe, *QUICK, "run.steps=1", "run.dir=run", *words)

    def assert_transformers_loss(self, case, *words, before=()):
        done = self.first_step(case, *words, before=before)
        self.assertEqual(done.returncode, 0, done.stderr)
        expected = json.loads((REFERENCE / case / "expected/steps.json").read_text())["steps"][0]["loss"]
        self.assertAlmostEqual(self.losses()[0], expected, delta=1e-5)

    def exported_config(self):
        self.output(LOCKSTEP, "export", "run", "out")
        return json.loads((self.dir / "out/config.json").read_text())
