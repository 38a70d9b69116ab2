"""Writes PREFIX.tokenizer, as docs/token-files.md lays it out."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from drafts import Draft
from vocabulary import Vocabulary, content_of

# transformers runs tokenizer.json as it is only under this class. A family's class, such as GPT2Tokenizer, splits text
# in its own way, and one of `auto_map` needs code that the record lacks.
PLAIN_CLASS = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids", "attention_mask"]}


def dump(value: Any) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"


def files_for_export(vocabulary: Vocabulary, end: str | None) -> dict[str, bytes]:
    """The tokenizer's own files, changed only where transformers would not do as `tokenize` did."""
    files = dict(vocabulary.files)
    own = json.loads(files.get("tokenizer_config.json", "{}"))
    changes: dict[str, Any] = {} if own.get("tokenizer_class") == PLAIN_CLASS["tokenizer_class"] else dict(PLAIN_CLASS)
    if end and end != content_of(vocabulary.config.get("eos_token")):
        changes["eos_token"] = end
        if "special_tokens_map.json" in files:
            files["special_tokens_map.json"] = dump(json.loads(files["special_tokens_map.json"]) | {"eos_token": end})
        if vocabulary.added:  # one may have been added only as the former end, so all are listed with their ids
            tokens = [*vocabulary.config["added_tokens_decoder"].values(), *vocabulary.added]
            listed = {str(vocabulary.id_of(token["content"])): token for token in tokens}
            changes = vocabulary.config | changes | {"added_tokens_decoder": listed}
    if changes:
        files["tokenizer_config.json"] = dump({k: v for k, v in (own | changes).items() if k != "auto_map"})
    return dict(sorted(files.items()))


def record_of(vocabulary: Vocabulary, end: str | None) -> bytes:
    files = files_for_export(vocabulary, end)
    body = b"".join(files.values())
    header = {
        "version": 1,
        "name": vocabulary.source,
        "sha256": hashlib.sha256(body).hexdigest(),
        "files": {name: len(data) for name, data in files.items()},
    }
    return json.dumps(header).encode() + b"\n" + body


def holds(path: Path, record: bytes) -> bool:
    header = record[: record.index(b"\n")]
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(header)) == header and file.read() == record[len(header) :]
    return False


def write_record(vocabulary: Vocabulary, end: str | None, drafts: list[Draft]) -> None:
    """Equal records in a folder are hard links to one copy, so each shard can still be moved or copied alone."""
    record = record_of(vocabulary, end)
    for draft in drafts:
        path = draft.folder / "tokenizer"
        others = itertools.chain(draft.prefix.parent.glob("*.tokenizer"), [drafts[0].folder / "tokenizer"])
        if twin := next((other for other in others if holds(other, record)), None):
            with suppress(OSError):  # not every file system has links
                os.link(twin, path)
        if not path.exists():
            path.write_bytes(record)
