"""Renders conversations by a tokenizer's chat template, and finds the tokens of the assistant's turns."""

from __future__ import annotations

import json
import os
import re
import secrets
import time
from typing import Any

from pieces import Piece
from refusal import BadRecord, Refusal, need
from vocabulary import ROLES, Vocabulary, content_of, first_line

Message = dict[str, Any]
GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
MARK = secrets.token_hex(16)  # no text has it
ADD_TAGS = "give --chat-template one that marks those turns with {% generation %}"


def fail(message: str) -> None:
    raise ValueError(message)


def to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def sources_of(vocabulary: Vocabulary) -> dict[str, str]:
    """The templates by name."""
    own = vocabulary.files.get("chat_template.jinja", b"").decode() or vocabulary.config.get("chat_template")
    sources = {entry["name"]: entry["template"] for entry in own} if isinstance(own, list) else {"default": own}
    if not sources.get("default"):
        raise Refusal(f"{vocabulary.source} has no chat template; give one with --chat-template")
    return sources


def listed(record: dict[str, Any], name: str) -> list[Message]:
    """A field's list of objects. A table may hold it as JSON text, and fills in absent keys with null."""
    value = record.get(name) or []
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise BadRecord(f"`{name}` is not a list of objects")
    return [{key: part for key, part in item.items() if part is not None} for item in value]


class ChatTemplate:
    def __init__(self, vocabulary: Vocabulary) -> None:
        sandbox = need("jinja2.sandbox", "--chat").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters |= {"tojson": to_json, "generation": lambda text: f"{MARK}{text}{MARK}"}
        sandbox.globals |= {"raise_exception": fail, "strftime_now": time.strftime}
        sandbox.globals |= {role: content_of(vocabulary.config[role]) for role in ROLES if vocabulary.config.get(role)}
        self.templates: dict[str, Any] = {}
        self.tagged: dict[str, bool] = {}
        try:
            for name, source in sources_of(vocabulary).items():
                as_filter = GENERATION_TAG.sub(
                    lambda tag: tag[1] + ("endfilter" if tag[2] else "filter generation") + tag[3], source
                )
                self.templates[name], self.tagged[name] = sandbox.from_string(as_filter), as_filter != source
        except Refusal:
            raise
        except Exception as error:  # Jinja raises many kinds
            raise Refusal(f"the chat template is not valid: {first_line(error)}") from error

    def piece_of(self, record: dict[str, Any], field: str) -> Piece:
        messages, tools = listed(record, field), listed(record, "tools")
        if not all(isinstance(m.get("role"), str) and ("content" in m or "tool_calls" in m) for m in messages):
            raise BadRecord(f"each message of `{field}` needs a `role`, and its text as `content`")
        if any(m["role"] != "assistant" == m["role"].strip().lower() for m in messages):
            raise BadRecord("a role is `assistant` only in another case or with spaces, which templates do not know")
        if not any(message["role"] == "assistant" for message in messages):
            raise BadRecord("no message has the role `assistant`, so nothing would be learnt")
        name = "tool_use" if tools and "tool_use" in self.templates else "default"
        parts = self.render(name, messages, tools).split(MARK)
        text = "".join(parts)
        if self.tagged[name]:
            return Piece(text, turns=tuple(len("".join(parts[:count])) for count in range(1, len(parts))))
        turns = (i for i, message in enumerate(messages) if message["role"] == "assistant")
        return Piece(text, turns=sum((self.last_turn(name, messages[: i + 1], tools, text) for i in turns), ()))

    def render(self, name: str, messages: list[Message], tools: list[Message], prompts: bool = False) -> str:
        given = {"messages": messages, "tools": tools or None, "documents": None, "add_generation_prompt": prompts}
        try:
            return str(self.templates[name].render(given))
        except Exception as error:  # a template is a program
            raise BadRecord(f"the chat template fails: {first_line(error)}") from error

    def last_turn(self, name: str, messages: list[Message], tools: list[Message], text: str) -> tuple[int, ...]:
        """Where the last of these messages lies in the text of a conversation that begins with them."""
        prompt = self.render(name, messages[:-1], tools, prompts=True)
        before = self.render(name, messages[:-1], tools)
        start = len(os.path.commonprefix([prompt, text]))
        if start < len(os.path.commonprefix([prompt, before])):
            raise BadRecord(f"the chat template rewrites a turn once others follow; {ADD_TAGS}")
        if text.startswith(through := self.render(name, messages, tools)):
            return start, len(through)
        # A template may drop a turn's reasoning once another follows. The turn still has its closing.
        closing = self.render(name, [*messages[:-1], {"role": "assistant", "content": MARK}], tools).partition(MARK)[2]
        if not closing or (end := text.find(closing, start)) < 0:
            raise BadRecord(f"the chat template does not show where the assistant's turns end; {ADD_TAGS}")
        return start, end + len(closing)


def tokens_before(vocabulary: Vocabulary, ids: list[int], prefix: list[int]) -> tuple[int, int]:
    """How many of a text's ids lie wholly within a prefix of it, and how many do at least in part."""
    shared = next((i for i, (a, b) in enumerate(zip(ids, prefix)) if a != b), min(len(ids), len(prefix)))  # noqa: B905
    start = max(shared - 1, 0)  # a decoder may strip its first token
    wanted = len(vocabulary.decode(prefix[start:], with_special=True))
    end = shared
    while (reached := len(vocabulary.decode(ids[start:end], with_special=True))) < wanted and end < len(ids):
        end += 1
    return end - (reached > wanted), end


def mask_of(vocabulary: Vocabulary, piece: Piece, ids: list[int]) -> bytes:
    """As in transformers, a token is the assistant's if any part of it is."""
    prefixes = vocabulary.encode([piece.text[:at] for at in piece.turns])
    bounds = [tokens_before(vocabulary, ids, prefix) for prefix in prefixes]
    mask = bytearray(len(ids))
    for i in range(0, len(bounds), 2):
        first, end = bounds[i][0], bounds[i + 1][1]
        mask[first:end] = b"\1" * (end - first)
    return bytes(mask)
