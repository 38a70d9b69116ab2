"""Reads documents from text, JSON, CSV, Parquet and Arrow, a bounded piece at a time."""

from __future__ import annotations

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chat import ChatTemplate
from formats import Opener
from pieces import PIECE, Piece
from refusal import BadRecord, Refusal, need

LONGEST_RECORD = 1 << 26  # characters
csv.field_size_limit(LONGEST_RECORD)
FILLED = re.compile(r"\S")
OTHER_FIELD = "see --field and --format"


def is_valid(text: str) -> bool:
    try:
        text.encode()
    except UnicodeError:
        return False
    return "\0" not in text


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


def could_be_rows(row: list[str], columns: int) -> bool:
    """Whether a row of several lines would be one row a line, if its quotes were only text."""
    lines = [line for line in "\t".join(row).split("\n") if line]
    return len(lines) > 1 and all(line.count("\t") == columns - 1 for line in lines)


@dataclass
class Reader:
    opener: Opener
    only_records: bool  # the user named a field
    split: str
    on_bad: Callable[[str], None]  # raises, or lets the record be skipped
    chat: ChatTemplate | None = None
    share_read: Callable[[], float] = float  # of the current file

    def __post_init__(self) -> None:
        self.fields = self.opener.fields

    def read(self, path: Path) -> Iterator[Piece]:
        """A piece may end anywhere in its document."""
        with self.opener.open(path) as (kind, file, lines):
            size = path.stat().st_size
            self.share_read = lambda: 1 if file.closed or size == 0 else file.tell() / size
            if kind == "parquet":
                yield from self.parquet(path)
            elif kind == "arrow":
                yield from self.arrow(path, file)
            else:
                yield from {"json": self.json, "csv": self.csv, "tsv": self.csv}.get(kind, self.text)(path, lines)

    def text(self, path: Path, lines: Iterable[str]) -> Iterator[Piece]:
        held, first = "", True
        for line, whole in self.valid_lines(path, lines):
            if self.only_records and not line.isspace():
                raise Refusal(
                    f"{path} is plain text, which has no fields for --field, --prompt-field or --chat; tokenize it "
                    "without them, or name its --format"
                )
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
                self.on_bad(f"{path}:{number}: this is not {self.opener.encoding} text; see --encoding")
            starts = line.endswith("\n")
            number += starts

    def json(self, path: Path, parts: Iterable[str]) -> Iterator[Piece]:
        lines = whole_lines(path, parts)
        filled = ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())
        for count, (number, line) in enumerate(filled):
            if count == 0 and re.match(r'\s*(\[\s*([{"]|\]?\s*$)|\{\s*$)', line):
                yield from self.whole_json(path, itertools.chain(["\n" * (number - 1), line], lines))
                return
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                self.on_bad(f"{path}:{number}: this is not one JSON object on one line: {getattr(error, 'msg', error)}")
                continue
            yield from self.document(f"{path}:{number}", record)

    def whole_json(self, path: Path, lines: Iterable[str]) -> Iterator[Piece]:
        """Reads arrays and indented objects, one after another."""
        buffer = io.StringIO()
        for line in lines:
            buffer.write(line)
            if buffer.tell() > LONGEST_RECORD:
                raise Refusal(
                    f"{path} is an array or indented JSON of over {LONGEST_RECORD} characters; "
                    "`jq -c 'arrays[], objects'` makes JSON Lines"
                )
        text, at, numbers = buffer.getvalue(), 0, itertools.count(1)
        while start := FILLED.search(text, at):
            try:
                value, at = json.JSONDecoder().raw_decode(text, start.start())
            except (ValueError, RecursionError) as error:
                raise Refusal(f"{path} is not valid JSON: {error}; mend it, or see --format") from error
            for record in value if isinstance(value, list) else [value]:
                yield from self.document(f"{path}: item {next(numbers)}", record)

    def csv(self, path: Path, parts: Iterable[str]) -> Iterator[Piece]:
        lines = whole_lines(path, parts)
        header = next(lines, "")
        blanks = 0
        while header.isspace():
            header, blanks = next(lines, ""), blanks + 1
        if not header:
            return
        delimiter = self.opener.delimiter_of(header) or ("\t" if ".tsv" in path.suffixes or "\t" in header else ",")
        spaced = f"{delimiter} " in header
        dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": spaced}
        if self.opener.format == "tsv":
            dialect = {"delimiter": "\t", "quoting": csv.QUOTE_NONE}
        rows = csv.reader(itertools.chain([header], lines), strict=True, **dialect)
        try:
            cells = next(rows)
            names = self.opener.column_names(cells)
            self.check_columns(path, names)
            for row in (row for row in rows if any(map(str.strip, row))):
                place = f"{path}:{blanks + rows.line_num}"
                if delimiter == "\t" and not self.opener.format and could_be_rows(row, len(names)):
                    raise Refusal(
                        f"{place}: quotes join lines that could each be a row; --format tsv reads quotes as text, "
                        "and --format csv lets them join lines"
                    )
                if len(row) != len(names):
                    self.on_bad(f"{place}: this row has {len(row)} cells, but the header has {len(names)}")
                elif row != cells:  # joined files repeat the header
                    yield from self.document(place, {name: row[i] for i, name in enumerate(names)})
        except csv.Error as error:
            remedy = "--format tsv reads quotes as text" if delimiter == "\t" else "double those within a quoted cell"
            raise Refusal(
                f"{path}:{blanks + rows.line_num}: this is not CSV with sound quotes: {error}; {remedy}"
            ) from error

    def parquet(self, path: Path) -> Iterator[Piece]:
        table = need("pyarrow.parquet", "Parquet").ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        columns = self.check_columns(path, table.schema_arrow.names)
        row = 0
        self.share_read = lambda: row / max(table.metadata.num_rows, 1)
        for batch in table.iter_batches(batch_size=256, columns=columns):
            for record in batch.to_pylist():
                row += 1
                yield from self.document(f"{path}: row {row}", record)

    def arrow(self, path: Path, file: Any) -> Iterator[Piece]:
        """Reads Arrow's file format, or its stream format, in which the package `datasets` saves."""
        ipc = need("pyarrow.ipc", "Arrow")
        if file.peek(6).startswith(b"ARROW1"):
            table = ipc.open_file(file)
            batches = map(table.get_batch, range(table.num_record_batches))
        else:
            batches = table = ipc.open_stream(file)
        columns = self.check_columns(path, table.schema.names)
        records = (record for batch in batches for record in batch.select(columns).to_pylist())
        for row, record in enumerate(records, 1):
            yield from self.document(f"{path}: row {row}", record)

    def check_columns(self, path: Path, names: list[str]) -> list[str]:
        """Returns the columns to read."""
        for name in self.fields:
            if name not in names:
                raise Refusal(
                    f"{path} has no column `{name}` in its header, only {json.dumps(names)[:200]}; {OTHER_FIELD}"
                )
            if names.count(name) > 1:
                raise Refusal(f"{path} has {names.count(name)} columns named `{name}`; rename all but one")
        return [*self.fields, *(["tools"] if self.chat and "tools" in names else [])]

    def document(self, place: str, record: Any) -> Iterator[Piece]:
        try:
            piece = self.piece_of(record)
        except BadRecord as fault:
            self.on_bad(f"{place}: {fault}")
            return
        if piece.text:
            yield piece

    def piece_of(self, record: Any) -> Piece:
        if not isinstance(record, dict):
            raise BadRecord("this is not a JSON object")
        for name in self.fields:
            if name not in record:
                raise BadRecord(f"there is no field `{name}`, only {json.dumps(list(record))[:200]}; {OTHER_FIELD}")
            if not self.chat and not isinstance(record[name], str):
                hint = "; --chat takes a list of messages" if isinstance(record[name], list) else ""
                raise BadRecord(f"`{name}` is not a string{hint}")
        piece = (
            self.chat.piece_of(record, self.fields[0]) if self.chat else Piece(*map(record.__getitem__, self.fields))
        )
        for name, text in ((self.fields[0], piece.text), (self.fields[-1], piece.prompt)):
            if not is_valid(text.replace("\0", "")):
                raise BadRecord(f"`{name}` is not valid Unicode; see --encoding")
        return piece
