"""Opens a file, and tells its format: by its magic number, `--format`, its name, or its first lines."""

from __future__ import annotations

import csv
import io
import itertools
import json
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import unpack
from pieces import PIECE
from refusal import Refusal

FORMATS = ["text", "json", "csv", "tsv", "parquet", "arrow"]
MAGIC = {b"PAR1": "parquet", b"ARROW1\0\0": "arrow"}
SUFFIXES = {
    ".txt": "text",
    **dict.fromkeys([".jsonl", ".json", ".ndjson"], "json"),
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    ".parquet": "parquet",
    ".arrow": "arrow",
}
DELIMITERS = ",\t;|"
BOM = "\ufeff"  # `cat` leaves one at the start of each joined file
STRING = r'"(\\.|[^"\\\n])*"'
JSON_START = re.compile(rf"[\s\[]*\{{\s*{STRING}\s*:|\s*\[\s*{STRING}\s*(,|\]\s*$)")
COLUMN_NAME = re.compile(r"[A-Za-z_][\w ]{0,30}")
FIRST_LINES = 100


def format_by_name(path: Path) -> str | None:
    suffixes = [suffix for suffix in map(str.lower, path.suffixes[-2:]) if suffix not in unpack.SUFFIXES]
    return next((SUFFIXES[suffix] for suffix in reversed(suffixes) if suffix in SUFFIXES), None)


def check_not_foreign(path: Path, head: bytes) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise Refusal(f"{path} is a Git LFS pointer in place of the data; run `git lfs pull`")
    if head.startswith((b"PK\3\4", b"7z\xbc\xaf", b"\x04\x22\x4d\x18")) or head[257:263] in (b"ustar\0", b"ustar "):
        raise Refusal(f"{path} is an archive other than gzip, zstd, bzip2 or xz; unpack it, or save a workbook as CSV")


def lines_of(file: IO[str]) -> Iterator[str]:
    """A line of more than PIECE characters comes in parts."""
    return (line.removeprefix(BOM) for line in iter(lambda: file.readline(PIECE), "") if line != BOM)


@dataclass
class Opener:
    format: str | None  # by default each file's own
    encoding: str
    fields: list[str]  # the text's, and then the prompt's

    @contextmanager
    def open(self, path: Path) -> Iterator[tuple[str, IO[bytes], Iterator[str]]]:
        """Gives the format, the file, and its lines, of which Parquet and Arrow have none."""
        try:
            with path.open("rb") as file:
                head = file.peek(24)[:24]
                kind = next((kind for magic, kind in MAGIC.items() if head.startswith(magic)), None)
                kind = kind or self.format or format_by_name(path)
                if kind == "parquet" and not head.startswith(b"PAR1"):
                    raise Refusal(f"{path} is not Parquet: it lacks the magic number, and starts {head!r}")
                if kind in ("parquet", "arrow"):
                    yield kind, file, iter([])
                    return
                with unpack.unpacked(file) as plain:
                    lines = self.decoded(path, plain)
                    start = list(itertools.islice(lines, FIRST_LINES))
                    if not kind or (kind == "text" and not self.format):
                        kind = self.format_by_start(path, list(itertools.dropwhile(str.isspace, start)))
                    yield kind, file, itertools.chain(start, lines)
        except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:  # pyarrow's are among these
            raise Refusal(f"{path} cannot be read: {error}") from error

    def format_of(self, path: Path) -> str:
        kind = self.format or format_by_name(path) or "text"
        if kind != "text" or self.format or not path.is_file():  # a pipe can be read only once
            return kind
        with self.open(path) as (kind, _, _):
            return kind

    def decoded(self, path: Path, file: Any) -> Iterator[str]:
        head = file.peek(512)
        check_not_foreign(path, head)
        marked = json.detect_encoding(head)  # these three names mean a byte-order mark
        encoding = marked if marked in ("utf-8-sig", "utf-16", "utf-32") else self.encoding
        return lines_of(io.TextIOWrapper(file, encoding, errors="surrogateescape"))

    def format_by_start(self, path: Path, lines: list[str]) -> str:
        if not lines:
            return "empty"
        if JSON_START.match("".join(lines)[:PIECE]):
            return "json"
        lines = [line.replace("\0", "") for line in lines]
        for delimiter in (delimiter for delimiter in DELIMITERS if delimiter in lines[0]):
            header, *rows = itertools.islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 2)
            has_field = len(header) > 1 and self.fields[0] in self.column_names(header)
            has_row = len(header) > 1 and [len(row) for row in rows] == [len(header)]
            spaced = f"{delimiter} " in lines[0]
            if has_field and not (spaced and any(" " in cell.strip() for cell in header)):  # prose has commas too
                return "csv"
            if has_field and has_row:
                raise Refusal(f"{path} may be a table or prose; say which with --format csv or --format text")
            if has_row and not spaced and all(map(COLUMN_NAME.fullmatch, [header[0] or "index", *header[1:]])):
                return "csv"  # whose reader lists the columns that there are
        return "text"

    def delimiter_of(self, header: str) -> str | None:
        """The delimiter that separates the field's name from the other columns' names."""
        for delimiter in DELIMITERS:
            cells = next(csv.reader([header.replace("\0", "")], delimiter=delimiter, skipinitialspace=True), [])
            if len(cells) > 1 and self.fields[0] in self.column_names(cells):
                return delimiter
        return None

    def column_names(self, header: list[str]) -> list[str]:
        """A field that no cell spells exactly is found in any case, and between spaces."""
        fields = {field.lower(): field for field in self.fields if field not in header}
        return [fields.get(cell.strip().lower(), cell) for cell in header]
