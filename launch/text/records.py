"""Reads documents from text, JSON, CSV, Parquet and Arrow, a bounded piece at a time."""

from __future__ import annotations

import csv
import io
import itertools
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import unpack
from pieces import PIECE, Piece
from refusal import Refusal, need

LONGEST_RECORD = 1 << 26  # characters
FORMATS = ["text", "json", "csv", "parquet", "arrow"]
SUFFIXES = {
    ".txt": "text",
    **dict.fromkeys([".jsonl", ".json", ".ndjson"], "json"),
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    ".parquet": "parquet",
    ".arrow": "arrow",
}
DELIMITERS = ",\t;|"
BOM = "\ufeff"  # `cat` leaves one at the start of each joined file


def format_by_name(path: Path) -> str | None:
    suffixes = [suffix for suffix in map(str.lower, path.suffixes[-2:]) if suffix not in unpack.SUFFIXES]
    return next((SUFFIXES[suffix] for suffix in reversed(suffixes) if suffix in SUFFIXES), None)


def is_valid(text: str) -> bool:
    try:
        text.encode()
    except UnicodeError:
        return False
    return "\0" not in text


def lines_of(file: IO[str]) -> Iterator[str]:
    """A line of more than PIECE characters comes in parts."""
    return (line.removeprefix(BOM) for line in iter(lambda: file.readline(PIECE), "") if line != BOM)


def whole_lines(path: Path, parts: Iterable[str]) -> Iterator[str]:
    number, line = 1, ""
    for part in parts:
        line += part
        if len(line) > LONGEST_RECORD:
            raise Refusal(f"{path}:{number}: a record is longer than the limit of {LONGEST_RECORD} characters")
        if line.endswith("\n"):
            yield line
            number, line = number + 1, ""
    if line:
        yield line


def check_not_foreign(path: Path, head: bytes) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise Refusal(f"{path} is a Git LFS pointer in place of the data; run `git lfs pull`")
    if head.startswith((b"PK\3\4", b"7z\xbc\xaf", b"\x04\x22\x4d\x18")) or head[257:263] in (b"ustar\0", b"ustar "):
        raise Refusal(f"{path} is an archive other than gzip, zstd, bzip2 or xz; unpack it, or save a workbook as CSV")


@dataclass
class Reader:
    format: str | None  # by default each file's own
    field: str | None  # by default `text`
    prompt_field: str | None
    split: str
    encoding: str
    on_bad: Callable[[str], None]  # raises, or lets the record be skipped
    share_read: Callable[[], float] = float  # of the current file

    def __post_init__(self) -> None:
        self.fields = [self.field or "text", *([self.prompt_field] if self.prompt_field else [])]
        csv.field_size_limit(LONGEST_RECORD)

    def read(self, path: Path) -> Iterator[Piece]:
        """A piece may end anywhere in its document."""
        try:
            with path.open("rb") as file:
                size = path.stat().st_size
                self.share_read = lambda: 1 if file.closed or size == 0 else file.tell() / size
                kind = self.format or format_by_name(path)
                if file.peek(8).startswith(b"PAR1"):
                    yield from self.parquet(path)
                elif kind == "parquet":
                    raise Refusal(
                        f"{path} is not Parquet: it lacks the magic number, and starts {file.peek(24)[:24]!r}"
                    )
                elif kind == "arrow":
                    yield from self.arrow(path, file)
                else:
                    with unpack.unpacked(file) as plain:
                        yield from self.characters(path, plain, kind)
        except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:  # pyarrow's are among these
            raise Refusal(f"{path} cannot be read: {error}") from error

    def characters(self, path: Path, file: Any, kind: str | None) -> Iterator[Piece]:
        head = file.peek(512)
        check_not_foreign(path, head)
        marked = json.detect_encoding(head)  # these three names mean a byte-order mark
        encoding = marked if marked in ("utf-8-sig", "utf-16", "utf-32") else self.encoding
        rest = lines_of(io.TextIOWrapper(file, encoding, errors="surrogateescape"))
        start = []
        for line in itertools.islice(rest, 100):
            start.append(line)
            if not line.isspace():
                break
        if not self.format and kind in (None, "text") and start:
            kind = self.format_by_start(path, start[-1], named_text=kind == "text")
        read = {"json": self.json, "csv": self.csv}.get(kind or "text", self.text)
        return read(path, itertools.chain(start, rest))

    def format_by_start(self, path: Path, line: str, named_text: bool) -> str:
        if re.match(r'\s*\{\s*"', line) and (not named_text or json.dumps(self.fields[0]) in line):
            return "json"
        delimiter = self.delimiter_of(line)
        if delimiter and not any(" " in cell.strip() for cell in line.split(delimiter)):  # prose has commas too
            return "csv"
        if self.field and not named_text:
            raise Refusal(
                f"{path} starts with no JSON object or header that has the --field `{self.field}`; see --format"
            )
        return "text"

    def delimiter_of(self, header: str) -> str | None:
        """The one that parts the field's name from other columns'."""
        for delimiter in DELIMITERS:
            names = self.column_names(next(csv.reader([header.replace("\0", "")], delimiter=delimiter), []))
            if len(names) > 1 and self.fields[0] in names:
                return delimiter
        return None

    def column_names(self, header: list[str]) -> list[str]:
        """A field that no cell spells exactly is found in any case, and between spaces."""
        fields = {field.lower(): field for field in self.fields if field not in header}
        return [fields.get(cell.strip().lower(), cell) for cell in header]

    def text(self, path: Path, lines: Iterable[str]) -> Iterator[Piece]:
        if self.prompt_field:
            raise Refusal(f"{path} is plain text, which has no --prompt-field; see --format")
        held, first = "", True
        for line, whole in self.valid_lines(path, lines):
            blank = whole and line.isspace()
            if self.split == "file" or not blank:
                held += line
            if (self.split == "line" and line.endswith("\n")) or (self.split == "paragraph" and blank):
                if held or not first:
                    yield Piece(held.removesuffix("\n"), first=first)
                held, first = "", True
            elif len(held) > PIECE:
                yield Piece(held[:-1], first=first, last=False)
                held, first = held[-1], False  # it may be the newline that ends the document
        if held.strip() or not first:
            yield Piece(held if self.split == "file" else held.removesuffix("\n"), first=first)

    def valid_lines(self, path: Path, lines: Iterable[str]) -> Iterator[tuple[str, bool]]:
        """The flag tells a line's start from its later parts."""
        number, starts = 1, True
        for line in lines:
            if is_valid(line):
                yield line, starts
            else:
                self.on_bad(f"{path}:{number}: this is not {self.encoding} text; see --encoding")
            starts = line.endswith("\n")
            number += starts

    def json(self, path: Path, parts: Iterable[str]) -> Iterator[Piece]:
        lines = whole_lines(path, parts)
        for number, line in enumerate(lines, 1):
            if line.isspace():
                continue
            if number == 1 and re.match(r"\s*\[\s*(\{|$)", line):
                yield from self.json_array(path, itertools.chain([line], lines))
                return
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                self.on_bad(f"{path}:{number}: this is not one JSON object on one line: {getattr(error, 'msg', error)}")
                continue
            yield from self.document(f"{path}:{number}", record)

    def json_array(self, path: Path, lines: Iterable[str]) -> Iterator[Piece]:
        text = io.StringIO()
        for line in lines:
            text.write(line)
            if text.tell() > LONGEST_RECORD:
                raise Refusal(
                    f"{path} is a JSON array of over {LONGEST_RECORD} characters; `jq -c '.[]'` makes JSON Lines"
                )
        try:
            records = json.loads(text.getvalue())
        except (ValueError, RecursionError) as error:
            raise Refusal(f"{path} is neither JSON Lines nor one JSON array: {error}") from error
        for number, record in enumerate(records, 1):
            yield from self.document(f"{path}: item {number}", record)

    def csv(self, path: Path, parts: Iterable[str]) -> Iterator[Piece]:
        lines = whole_lines(path, parts)
        header = next(lines, "")
        blanks = 0
        while header.isspace():
            header, blanks = next(lines, ""), blanks + 1
        if not header:
            return
        delimiter = self.delimiter_of(header) or ("\t" if ".tsv" in path.suffixes else ",")
        spaced = f"{delimiter} " in header
        rows = csv.reader(itertools.chain([header], lines), delimiter=delimiter, skipinitialspace=spaced, strict=True)
        try:
            cells = next(rows)
            names = self.column_names(cells)
            self.check_columns(path, names)
            for row in (row for row in rows if any(map(str.strip, row))):
                place = f"{path}:{blanks + rows.line_num}"
                if len(row) != len(names):
                    self.on_bad(f"{place}: this row has {len(row)} cells, but the header has {len(names)}")
                elif row != cells:  # joined files repeat the header
                    yield from self.document(place, {name: row[i] for i, name in enumerate(names)})
        except csv.Error as error:
            raise Refusal(f"{path}:{blanks + rows.line_num}: this is not CSV with sound quotes: {error}") from error

    def parquet(self, path: Path) -> Iterator[Piece]:
        table = need("pyarrow.parquet", "Parquet").ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        self.check_columns(path, table.schema_arrow.names)
        row = 0
        self.share_read = lambda: row / max(table.metadata.num_rows, 1)
        for batch in table.iter_batches(batch_size=256, columns=self.fields):
            for record in batch.to_pylist():
                row += 1
                yield from self.document(f"{path}: row {row}", record)

    def arrow(self, path: Path, file: Any) -> Iterator[Piece]:
        """Arrow's stream format, as the package `datasets` saves it."""
        batches = need("pyarrow.ipc", "Arrow").open_stream(file)
        self.check_columns(path, batches.schema.names)
        records = (record for batch in batches for record in batch.select(self.fields).to_pylist())
        for row, record in enumerate(records, 1):
            yield from self.document(f"{path}: row {row}", record)

    def check_columns(self, path: Path, names: list[str]) -> None:
        for name in self.fields:
            if name not in names:
                raise Refusal(
                    f"{path} has no column `{name}` in its header, only {json.dumps(names)[:200]}; see --field"
                )
            if names.count(name) > 1:
                raise Refusal(f"{path} has {names.count(name)} columns named `{name}`; rename all but one")

    def document(self, place: str, record: Any) -> Iterator[Piece]:
        fault = next(filter(None, (fault_of(record, name) for name in self.fields)), None)
        if fault:
            self.on_bad(f"{place}: {fault}")
        elif record[self.fields[0]]:
            yield Piece(*(record[name] for name in self.fields))


def fault_of(record: Any, name: str) -> str | None:
    if not isinstance(record, dict):
        return "this is not a JSON object"
    if name not in record:
        return f"there is no field `{name}`, only {json.dumps(list(record))[:200]}; see --field"
    if not isinstance(record[name], str):
        return f"`{name}` is not a string"
    return None if is_valid(record[name].replace("\0", "")) else f"`{name}` is not valid Unicode; see --encoding"
