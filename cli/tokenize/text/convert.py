"""Turns text, JSON, CSV, Parquet and Arrow into Megatron's .bin and .idx. The first three may be compressed."""

from __future__ import annotations

import argparse
import codecs
import re
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

import pieces
from chat import ChatTemplate, mask_of
from drafts import Draft, paths_of, publish
from formats import FORMATS, Opener
from inputs import Finder
from megatron import Writer
from pieces import Piece
from records import Reader
from refusal import Refusal
from tokenizer_record import write_record
from vocabulary import Vocabulary

BATCH = 1 << 21  # characters, of which each piece is taken to have 64 more
SECONDS_BETWEEN_LINES = 5
MOST_WARNINGS = 10

Encoded = tuple[list[int], bytes, bool]  # the ids, their loss mask, and whether they start a document


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Refusal(f"{message}; see lockstep tokenize --help")


def local(text: str) -> str:
    if re.match(r"[\w+.:@-]*:/", text) and not Path(text.split("/")[0]).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is a URL, where a path on a mounted file system is wanted")
    return text


def prefix(text: str) -> Path:
    if local(text).endswith("/") or not Path(text).name:
        raise argparse.ArgumentTypeError("it must end with a name, such as tokens/web")
    return Path(text.removesuffix(".bin").removesuffix(".idx")).expanduser()


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError as error:
        raise ValueError from error


def parse(words: list[str]) -> argparse.Namespace:
    parser = Parser("lockstep tokenize", description=__doc__)
    add = parser.add_argument
    add("inputs", nargs="+", type=local, metavar="INPUT", help="files, folders or globs")
    add("--tokenizer", required=True, type=local, help="a model on the Hugging Face Hub, a folder, or a tokenizer.json")
    add("-o", "--out", required=True, type=prefix, metavar="PREFIX", help="writes PREFIX.bin and PREFIX.idx")
    add("--valid-out", type=prefix, metavar="PREFIX", help="holds some documents out, and writes them here")
    add("--valid-every", type=positive, default=100, metavar="N", help="holds out every Nth document; 100 by default")
    add("--format", choices=FORMATS, help="the inputs' format; by default a file's suffix or first line tells")
    add("--field", help="the key or column with a record's text; `text` by default, or `messages` with --chat")
    add("--prompt-field", metavar="FIELD", help="a field to put before the text, with no loss; writes PREFIX.mask")
    add("--chat", action="store_true", help="the field lists messages; only the assistant's turns have a loss")
    add("--chat-template", type=local, metavar="FILE", help="a Jinja template in place of the tokenizer's")
    add("--split", choices=["file", "paragraph", "line"], help="what makes a document of plain text; `file` by default")
    add("--encoding", type=encoding, default="utf-8", help="the encoding of files with no byte-order mark")
    add("--eos", metavar="TOKEN", help="the token that ends each document, or `none`; by default the tokenizer's")
    add("--threads", type=positive, metavar="N", help="threads to tokenize on; all cores by default")
    add("--skip-bad", action="store_true", help="leaves out bad records, and counts them")
    add("--overwrite", action="store_true", help="replaces earlier output")
    options = parser.parse_intermixed_args(words)
    if options.chat_template and not options.chat:
        parser.error("--chat-template needs --chat")
    if options.chat and (options.prompt_field or options.split):
        parser.error("--chat takes whole conversations, so it has no --prompt-field and no --split")
    return options


def read_template(path: str) -> bytes:
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig").encode()
    except (OSError, ValueError) as error:
        raise Refusal(f"--chat-template {path} cannot be read as UTF-8 text: {error}") from error


class Conversion:
    def __init__(
        self,
        options: argparse.Namespace,
        opener: Opener,
        vocabulary: Vocabulary,
        end: str | None,
        writers: list[Writer],
    ) -> None:
        self.options, self.vocabulary, self.writers = options, vocabulary, writers
        self.closing = [vocabulary.id_of(end)] if end else []
        only_records = bool(options.field or options.prompt_field or options.chat)
        chat = ChatTemplate(vocabulary) if options.chat else None
        self.reader = Reader(opener, only_records, options.split or "file", self.on_bad, chat)
        self.documents = self.skipped = 0
        self.began = self.reported = time.monotonic()

    def run(self, files: list[Path]) -> None:
        """One batch is tokenized while the last is written and the next is read."""
        with ThreadPoolExecutor(1) as pool:
            behind = pool.submit(self.encode, [])
            for batch in self.batches(files):
                done, behind = behind.result(), pool.submit(self.encode, batch)
                self.write(done)
            self.write(behind.result())

    def batches(self, files: list[Path]) -> Iterator[list[Piece]]:
        sizes = [path.stat().st_size for path in files]
        batch: list[Piece] = []
        weight, before, total = 0, 0, max(sum(sizes), 1)
        for number, path in enumerate(files):
            parts = self.reader.read(path)
            for piece in parts if self.options.chat else pieces.recut(self.vocabulary, parts):
                batch.append(piece)
                weight += len(piece.text) + len(piece.prompt) + 64
                if weight > BATCH:
                    yield batch
                    batch, weight = [], 0
                    self.report((before + sizes[number] * self.reader.share_read()) / total)
            before += sizes[number]
        yield batch

    def encode(self, batch: list[Piece]) -> list[Encoded]:
        texts = pieces.encode(self.vocabulary, batch)
        prompts = self.vocabulary.encode([piece.prompt for piece in batch]) if self.options.prompt_field else None
        return [self.dressed(piece, prompts[i] if prompts else [], texts[i]) for i, piece in enumerate(batch)]

    def dressed(self, piece: Piece, prompt: list[int], text: list[int]) -> Encoded:
        closing = self.closing if piece.last else []
        if self.options.chat:  # whose template writes its own start
            return text + closing, mask_of(self.vocabulary, piece, text) + bytes(len(closing)), True
        start = self.vocabulary.opening + prompt if piece.first else []
        return start + text + closing, bytes(len(start)) + b"\1" * (len(text) + len(closing)), piece.first

    def write(self, encoded: list[Encoded]) -> None:
        for ids, mask, first in encoded:
            self.documents += first
            self.writers[-1 if self.documents % self.options.valid_every == 0 else 0].add(ids, mask, first)

    def on_bad(self, message: str) -> None:
        if not self.options.skip_bad:
            raise Refusal(f"{message} (--skip-bad leaves such records out)")
        self.skipped += 1
        if self.skipped <= MOST_WARNINGS:
            print(f"lockstep: warning: skipped {message}", file=sys.stderr)

    def report(self, share: float) -> None:
        if time.monotonic() < self.reported + SECONDS_BETWEEN_LINES:
            return
        self.reported = time.monotonic()
        tokens = sum(writer.tokens for writer in self.writers)
        speed = tokens / (self.reported - self.began)
        print(f"{share:4.0%}  {self.documents:,} documents, {tokens:,} tokens, {speed:,.0f} tokens/s", flush=True)


def check_unused(draft: Draft, files: list[Path], overwrite: bool) -> None:
    for path in filter(Path.exists, reversed(draft.paths.values())):
        if path.is_dir() or any(map(path.samefile, files)):
            raise Refusal(f"{path} is {'a folder' if path.is_dir() else 'an input too'}; name other output")
        if not overwrite:
            raise Refusal(f"{path} exists; name other output, or replace earlier output with --overwrite")


def main(words: list[str]) -> None:
    options = parse(words)
    prefixes = [options.out, *([options.valid_out] if options.valid_out else [])]
    if len({name.resolve() for name in prefixes}) < len(prefixes):
        raise Refusal("--valid-out must differ from --out")
    fields = [options.field or ("messages" if options.chat else "text")]
    fields += [options.prompt_field] if options.prompt_field else []
    opener = Opener(options.format, options.encoding, fields)
    outputs = [path for name in prefixes for path in paths_of(name).values()]
    files = Finder(opener, outputs, wants_text=bool(options.split)).find(options.inputs)
    vocabulary = Vocabulary(options.tokenizer, options.threads)
    if options.chat_template:  # which the tokenizer's record then has too
        vocabulary.files["chat_template.jinja"] = read_template(options.chat_template)
    end = vocabulary.end_token(options.eos or ("none" if options.chat else None))
    masked = bool(options.prompt_field or options.chat)
    with ExitStack() as stack:
        drafts = [Draft(name, stack) for name in prefixes]
        for draft in drafts:
            check_unused(draft, files, options.overwrite)
        writers = [Writer(draft.folder, vocabulary.size, masked, stack) for draft in drafts]
        conversion = Conversion(options, opener, vocabulary, end, writers)
        conversion.run(files)
        if not all(writer.tokens for writer in writers):
            advice = "; see --valid-every and --split" if conversion.documents else ""
            raise Refusal(f"the input has {conversion.documents} documents, which leaves an output empty{advice}")
        for writer in writers:
            writer.finish()
        write_record(vocabulary, end, drafts)
        publish(drafts)
    for number, writer in enumerate(writers):
        print(f"wrote {drafts[number].paths['bin']}: {writer.documents:,} documents, {writer.tokens:,} tokens")
    if conversion.skipped:
        print(f"skipped {conversion.skipped:,} bad records")
