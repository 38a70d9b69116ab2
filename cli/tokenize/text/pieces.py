"""Cuts long documents, so that the ids of the pieces are the ids of the whole.

A cut goes where a word ends, and only if the tokenizer, tried on the text around it, ends a token there too. The next
piece is encoded behind the last characters of this one, whose ids are then dropped. So nothing that a tokenizer puts at
the start of a text, such as a space, appears within a document.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vocabulary import Vocabulary

PIECE = 1 << 16  # characters of a long document that are tokenized at once
LONGEST_PIECE = 1 << 20  # a text with no word's end, such as a genome, is cut within a word
CONTEXT = 256  # characters on each side of a cut
TRIES = 64
WORD_END = re.compile(r"(?<=\w)\W")


class Piece(NamedTuple):
    text: str
    prompt: str = ""
    first: bool = True  # of its document
    last: bool = True
    context: str = ""  # what comes just before the text
    turns: tuple[int, ...] = ()  # in a conversation, where each of the assistant's starts and ends


def ends_token(vocabulary: Vocabulary, text: str, at: int) -> bool:
    before, around = vocabulary.encode([text[at - CONTEXT : at], text[at - CONTEXT : at + CONTEXT]])
    return around[: len(before)] == before


def find_cut(vocabulary: Vocabulary, text: str, start: int) -> tuple[int, str] | None:
    """The end of the piece from `start` on, and the next one's context. None if more text must come first."""
    limit = min(len(text) - CONTEXT, start + LONGEST_PIECE)
    is_longest = limit == start + LONGEST_PIECE
    word_ends = (match.start() for match in WORD_END.finditer(text, start + PIECE, limit))
    anywhere = range(limit, limit - TRIES, -1) if is_longest else []
    for at in itertools.chain(itertools.islice(word_ends, TRIES), anywhere):
        if ends_token(vocabulary, text, at):
            return at, text[at - CONTEXT : at]
    return (limit, "") if is_longest else None


def recut(vocabulary: Vocabulary, parts: Iterable[Piece]) -> Iterator[Piece]:
    """Makes pieces out of parts of documents, which may end anywhere."""
    held: Piece | None = None
    for part in parts:
        piece = held._replace(text=held.text + part.text, last=part.last) if held else part
        start = 0
        while len(piece.text) > start + PIECE and (cut := find_cut(vocabulary, piece.text, start)):
            end, context = cut
            yield piece._replace(text=piece.text[start:end], last=False)
            piece, start = piece._replace(prompt="", first=False, context=context), end
        held = piece._replace(text=piece.text[start:]) if start else piece
        if held.last:
            yield held
            held = None


def encode(vocabulary: Vocabulary, pieces: list[Piece]) -> list[list[int]]:
    ids = vocabulary.encode([piece.context + piece.text for piece in pieces])
    behind = [i for i, piece in enumerate(pieces) if piece.context]
    for number, context in enumerate(vocabulary.encode([pieces[i].context for i in behind])):
        del ids[behind[number]][: len(context)]
    return ids
