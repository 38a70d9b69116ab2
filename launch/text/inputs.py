"""Finds the files that `tokenize` is to read."""

from __future__ import annotations

import glob
import os
import re
import sys
from pathlib import Path

import unpack
from records import format_by_name
from refusal import Refusal

# What a downloaded data set holds beside its records: its card, its bookkeeping and its loading script.
NOT_DATA = re.compile(
    r"(readme|license|licence|citation|changelog|notice)(\.(txt|rst))?|_success|(md5|sha\d+)sums?(\.txt)?"
    r"|(dataset_infos?|dataset_dict|state|croissant)\.json"
    r"|.*\.(md|py|sh|ipynb|yaml|yml|cff|bib|png|jpg|jpeg|gif|svg|pdf|md5|sha256|crc|lock)",
    re.IGNORECASE,
)
MOST_NAMED = 5


def note_left_out(paths: list[Path], why: str) -> None:
    if paths:
        more = f" and {len(paths) - MOST_NAMED:,} more" if len(paths) > MOST_NAMED else ""
        print(f"left out {', '.join(map(str, paths[:MOST_NAMED]))}{more}, {why}", file=sys.stderr)


def holds_records(files: list[Path]) -> bool:
    """By the names: one says so, or all are shards such as `part-00000` and `comments.zst`."""
    if any(format_by_name(path) not in (None, "text") for path in files):
        return True
    return bool(files) and all(path.name.startswith("part-") or path.suffix in unpack.SUFFIXES for path in files)


def without_paperwork(found: list[Path], pattern: str) -> list[Path]:
    data = [path for path in found if not NOT_DATA.fullmatch(path.name)]
    if not holds_records(data):  # among texts, only the folder's own README is no document
        data = [path for path in found if path != Path(pattern, "README.md")] or found
    left_out = sorted(set(found) - set(data))
    pages = [path for path in left_out if path.suffix == ".md" and path.name != "README.md"]
    if len(pages) > MOST_NAMED:
        raise Refusal(f"{pattern} mixes records, as in {data[0]}, with pages such as {pages[0]}; give a glob for each")
    note_left_out(left_out, "as no part of the data; name a file to read it")
    return data


def files_of(pattern: str, all_text: bool) -> list[Path]:
    is_folder = os.path.isdir(pattern)
    if os.path.exists(pattern) and not is_folder:
        return [Path(pattern)]
    matches = glob.glob(f"{glob.escape(pattern)}/**" if is_folder else pattern, recursive=True)
    found = sorted(Path(match) for match in matches if not os.path.isdir(match))
    if not found:
        raise Refusal(f"no file matches {pattern}")
    return found if all_text else without_paperwork(found, pattern)


def find_files(patterns: list[str], all_text: bool) -> list[Path]:
    """In the patterns' order. A file comes once, however many patterns or links lead to it."""
    files: dict[tuple[int, ...], Path] = {}
    repeats = []
    for path in (path for pattern in patterns for path in files_of(os.path.expanduser(pattern), all_text)):
        if not path.exists():
            raise Refusal(f"{path} is a link to a file that is missing; finish the download, or remove the link")
        status = path.stat()
        if files.setdefault((status.st_dev, status.st_ino, status.st_size), path) is not path:
            repeats.append(path)
    note_left_out(repeats, "as read already")
    return list(files.values())
