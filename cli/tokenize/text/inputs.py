"""Finds the files that `tokenize` is to read."""

import glob
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from formats import Opener
from refusal import Refusal

# What a downloaded data set holds beside its records. Nothing that could be a corpus, such as code or pages, is here.
PAPERWORK = re.compile(
    r"(readme|license|licence|citation|changelog|notice)(\.(txt|rst|md|cff|bib))?|_success|(md5|sha\d+)sums?(\.txt)?"
    r"|(dataset_infos?|dataset_dict|state|croissant)\.json|.*\.(png|jpg|jpeg|gif|md5|sha256|crc)",
    re.IGNORECASE,
)
UNFINISHED = {".incomplete", ".part", ".partial", ".crdownload", ".aria2", ".gstmp"}
MOST_NAMED = 5


def note_left_out(paths: list[Path], why: str) -> None:
    if paths:
        more = f" and {len(paths) - MOST_NAMED:,} more" if len(paths) > MOST_NAMED else ""
        print(f"left out {', '.join(map(str, paths[:MOST_NAMED]))}{more}, {why}", file=sys.stderr)


def place_of(path: Path) -> Path:
    return path.parent.resolve() / path.name


@dataclass
class Finder:
    opener: Opener
    outputs: list[Path]  # earlier ones may lie in an input's folder
    wants_text: bool  # the user said how to split plain text, so it may stand beside records

    def find(self, patterns: list[str]) -> list[Path]:
        """The files, in the patterns' order. A file comes once, however many patterns or links lead to it."""
        files: dict[tuple[int, ...], Path] = {}
        repeats = []
        for path in (path for pattern in patterns for path in self.files_of(os.path.expanduser(pattern))):
            status = path.stat()
            if files.setdefault((status.st_dev, status.st_ino, status.st_size), path) is not path:
                repeats.append(path)
        note_left_out(repeats, "as read already")
        return list(files.values())

    def files_of(self, pattern: str) -> list[Path]:
        is_folder = os.path.isdir(pattern)
        if os.path.exists(pattern) and not is_folder:
            return [Path(pattern)]
        matches = glob.glob(f"{glob.escape(pattern)}/**" if is_folder else pattern, recursive=True)
        outputs = set(map(place_of, self.outputs))
        found = sorted(path for path in map(Path, matches) if not path.is_dir() and place_of(path) not in outputs)
        if not found:
            raise Refusal(f"no file matches {pattern}")
        for path in found:
            if not path.exists():
                raise Refusal(f"{path} is a link to a file that is missing; finish the download, or remove the link")
            if path.suffix in UNFINISHED:
                raise Refusal(f"{path} is an unfinished download; finish it, remove it, or name it to read it as it is")
        return found if self.opener.format == "text" else self.without_paperwork(found, pattern)

    def without_paperwork(self, found: list[Path], pattern: str) -> list[Path]:
        formats = {path: self.opener.format_of(path) for path in found if not PAPERWORK.fullmatch(path.name)}
        records = [path for path, kind in formats.items() if kind not in ("text", "empty")]
        texts = [path for path, kind in formats.items() if kind == "text"]
        if records and texts and not self.wants_text:
            raise Refusal(
                f"{pattern} mixes records, as in {records[0]}, with other files, such as {texts[0]}; give a glob for "
                "those that you want, or read all as plain text with --format text"
            )
        # Among texts, only the folder's own README is no document.
        data = list(formats) if records else [path for path in found if path != Path(pattern, "README.md")] or found
        note_left_out(sorted(set(found) - set(data)), "as no part of the data; name a file to read it")
        return data
