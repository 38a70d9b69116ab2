"""Reads documents from text, JSON Lines and Parquet, a bounded piece at a time."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from refusal import Refusal, need

PIECE = 1 << 16  # characters of a long document that are tokenized at once
LONGEST_RECORD = 1 << 26  # characters
OTHER_ARCHIVES = (b"PK\3\4", b"\xfd7zXZ", b"BZh91AY")


class Piece(NamedTuple):
    text: str
    prompt: str = ""
    first: bool = True  # of its document
    last: bool = True


def cut(text: str) -> Iterator[str]:
    """Before a space that starts a word, where tokenizers cut too, if there is one."""
    start = 0
    while len(text) - start > PIECE:
        end = text.rfind(" ", start + 1, start + PIECE)
        while end > start and text[end + 1].isspace():
            end = text.rfind(" ", start + 1, end)
        end = end if end > start else start + PIECE
        yield text[start:end]
        start = end
    yield text[start:]


def pieces_of(text: str, prompt: str = "", first: bool = True) -> Iterator[Piece]:
    parts = list(cut(text))
    for i, part in enumerate(parts):
        yield Piece(part, "" if i else prompt, first and i == 0, i == len(parts) - 1)


def is_valid(text: str) -> bool:
    try:
        text.encode()
    except UnicodeError:
        return False
    return "\0" not in text


@dataclass
class Reader:
    field: str
    prompt_field: str | None
    split: str
    encoding: str
    on_bad: Callable[[str], None]  # raises, or lets the record be skipped
    share_read: Callable[[], float] = float  # of the current file

    def read(self, path: Path) -> Iterator[Piece]:
        try:
            with path.open("rb") as file:
                magic = file.peek(8)[:8]
                if magic.startswith(OTHER_ARCHIVES):
                    raise Refusal(f"{path} is an archive other than gzip or zstd; unpack it")
                if magic.startswith(b"PAR1"):
                    yield from self.parquet(path)
                    return
                if path.suffix.lower() == ".parquet":
                    raise Refusal(f"{path} is not Parquet: it lacks the magic number, and starts with {magic!r}")
                size = path.stat().st_size
                self.share_read = lambda: 1 if file.closed or size == 0 else file.tell() / size
                lines = self.decoded(unpacked(file, magic))
                is_json = {".jsonl", ".json", ".ndjson"} & {suffix.lower() for suffix in path.suffixes[-2:]}
                yield from self.json_lines(path, lines) if is_json else self.text(path, lines)
        except (OSError, EOFError, ValueError, zlib.error) as error:  # pyarrow's are among these
            raise Refusal(f"{path} cannot be read: {error}") from error

    def decoded(self, file: Any) -> IO[str]:
        start = file.peek(3)
        encoding = "utf-8-sig" if start.startswith(codecs.BOM_UTF8) else self.encoding
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
        return io.TextIOWrapper(file, encoding, errors="surrogateescape")

    def text(self, path: Path, file: IO[str]) -> Iterator[Piece]:
        if self.prompt_field:
            raise Refusal(f"{path} is plain text, which has no --prompt-field; name JSON Lines .jsonl")
        held, first = "", True
        for line, whole in self.valid_lines(path, file):
            blank = whole and line.isspace()
            if self.split == "file" or not blank:
                held += line
            if (self.split == "line" and line.endswith("\n")) or (self.split == "paragraph" and blank):
                if held or not first:
                    yield from pieces_of(held.removesuffix("\n"), first=first)
                held, first = "", True
            elif len(held) > 2 * PIECE:
                *parts, held = cut(held)
                for part in parts:
                    yield Piece(part, first=first, last=False)
                    first = False
        if held.strip() or not first:
            yield from pieces_of(held if self.split == "file" else held.removesuffix("\n"), first=first)

    def valid_lines(self, path: Path, file: IO[str]) -> Iterator[tuple[str, bool]]:
        """A long line comes in parts. The flag tells a line's start."""
        number, starts = 1, True
        while line := file.readline(PIECE):
            if is_valid(line):
                yield line, starts
            else:
                self.on_bad(f"{path}:{number}: this is not {self.encoding} text; see --encoding")
            starts = line.endswith("\n")
            number += starts

    def json_lines(self, path: Path, file: IO[str]) -> Iterator[Piece]:
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_RECORD), ""), 1):
            if len(line) == LONGEST_RECORD:
                raise Refusal(f"{path}:{number}: a record is longer than the limit of {LONGEST_RECORD} characters")
            if line.isspace():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                self.on_bad(f"{path}:{number}: this is not one JSON object on one line: {getattr(error, 'msg', error)}")
                continue
            yield from self.document(f"{path}:{number}", record)

    def parquet(self, path: Path) -> Iterator[Piece]:
        table = need("pyarrow.parquet", "Parquet").ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        for name in self.fields():
            if name not in table.schema_arrow.names:
                raise Refusal(f"{path} has no column `{name}`, only {', '.join(table.schema_arrow.names)}; see --field")
        row = 0
        self.share_read = lambda: row / max(table.metadata.num_rows, 1)
        for batch in table.iter_batches(batch_size=256, columns=self.fields()):
            for record in batch.to_pylist():
                row += 1
                yield from self.document(f"{path}: row {row}", record)

    def fields(self) -> list[str]:
        return [self.field, *([self.prompt_field] if self.prompt_field else [])]

    def document(self, place: str, record: Any) -> Iterator[Piece]:
        fault = next(filter(None, (fault_of(record, name) for name in self.fields())), None)
        if fault:
            self.on_bad(f"{place}: {fault}")
        elif record[self.field]:
            yield from pieces_of(*(record[name] for name in self.fields()))


def fault_of(record: Any, name: str) -> str | None:
    if not isinstance(record, dict):
        return "this is not a JSON object"
    if name not in record:
        return f"there is no field `{name}`, only {json.dumps(list(record))[:200]}; see --field"
    if not isinstance(record[name], str):
        return f"`{name}` is not a string"
    return None if is_valid(record[name].replace("\0", "")) else f"`{name}` is not valid Unicode"


def unpacked(file: Any, magic: bytes) -> Any:
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(file)
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return io.BufferedReader(need("pyarrow", "zstd").CompressedInputStream(file, "zstd"))
    return file
