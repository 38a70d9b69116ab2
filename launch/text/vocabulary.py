"""A Hugging Face tokenizer, through the package `tokenizers`."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from refusal import Refusal, need

USUAL_ENDS = ["<|endoftext|>", "<|end_of_text|>", "</s>", "[SEP]"]


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def read_beside(source: str, name: str) -> Any:
    """One of a tokenizer's JSON files. The source is a tokenizer.json, a folder, or a name on the Hub."""
    path = Path(source).expanduser()
    if path.is_dir():
        path /= name
    elif not path.exists():
        path = Path(need("huggingface_hub", "a tokenizer's download").hf_hub_download(source, name))
    elif name != "tokenizer.json":
        path = path.with_name(name)
    return json.loads(path.read_text(encoding="utf-8-sig"))


class Vocabulary:
    def __init__(self, source: str, threads: int | None = None) -> None:
        library = need("tokenizers", "a tokenizer")
        if threads:
            os.environ["RAYON_NUM_THREADS"] = str(threads)
            getattr(library, "set_max_threads", int)(threads)  # from version 1 on
        self.source = source
        try:
            whole = {**read_beside(source, "tokenizer.json"), "padding": None, "truncation": None}
            tokenizer = library.Tokenizer.from_str(json.dumps(whole))
            # Version 1 parts what describes a tokenizer from what runs it.
            self.tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except Refusal:
            raise
        except Exception as error:  # both libraries raise many kinds
            raise Refusal(
                f"no tokenizer loads from {source}, which must be a tokenizer.json, a folder with one, or a model on "
                f"the Hugging Face Hub: {first_line(error)}"
            ) from error
        self.size: int = max(self.tokenizer.get_vocab().values()) + 1
        plain, dressed = self.encode(["a"])[0], list(self.tokenizer.encode("a").ids)
        # What it puts before any text, such as a token for the beginning.
        self.opening: list[int] = dressed[: dressed.index(plain[0])] if plain else []

    def encode(self, texts: list[str]) -> list[list[int]]:
        """On all cores."""
        return [list(encoding.ids) for encoding in self.tokenizer.encode_batch(texts, add_special_tokens=False)]

    def decode(self, ids: list[int]) -> str:
        return str(self.tokenizer.decode(ids))

    def closing(self, token: str | None) -> list[int]:
        """What ends a document: `token`, or by default the tokenizer's own end."""
        if token == "none":
            return []
        for candidate in [token] if token else [self.declared_end(), *USUAL_ENDS]:
            found = self.tokenizer.token_to_id(candidate) if candidate else None
            if found is not None:
                return [found]
        raise Refusal(f"{self.source} has no token {token or 'that ends a document'}; name one with --eos, or `none`")

    def declared_end(self) -> str:
        try:
            token = read_beside(self.source, "tokenizer_config.json")["eos_token"]
            return str(token["content"] if isinstance(token, dict) else token)
        except Exception:  # many tokenizers come without
            return ""
