"""Makes one of a tracker's runs show what metrics.jsonl does: each step once."""

from __future__ import annotations

import hashlib
from typing import Any

from journal import Journal
from run_files import Row, RunFiles
from tracker import Tracker

ROWS_AT_ONCE = 100


class Mirror:
    """Steps are written to the journal before they are sent, and the tracker then tells how many of them arrived.

    A step that the run takes again is not sent again. If it comes out differently, a new run replaces the tracker's.
    """

    def __init__(self, files: RunFiles, tracker: Tracker) -> None:
        self.files, self.tracker = files, tracker
        digest = hashlib.sha256(tracker.destination().encode(errors="replace")).hexdigest()[:10]
        self.journal = Journal(files.folder / "trackers" / f"{tracker.key.removeprefix('log.')}-{digest}.jsonl")
        self.is_open = False
        self.settings: dict[str, Any] = {}  # as they were last sent
        self.step = 0  # the last that was read

    def __enter__(self) -> Mirror:
        return self

    def __exit__(self, *_: object) -> None:
        self.journal.close()

    def open(self) -> None:
        run_id = self.journal.run_id
        last_step = self.tracker.open(run_id) if run_id else None
        if run_id and last_step is not None:
            self.journal.restart(run_id, last_step)
        else:
            self.begin_anew()
        self.is_open = True

    def begin_anew(self) -> None:
        run_id = self.tracker.create()
        self.journal.restart(run_id, 0)
        self.tracker.open(run_id)
        self.settings = {}

    def catch_up(self, ending: str | None, is_whole: bool) -> None:
        """`is_whole` says that nothing more will be added to the last step."""
        if self.files.reopen():
            self.step = 0
        if not self.is_open:
            self.open()
        if not self.send_new_rows(is_whole) or (ending == "done" and self.step < self.journal.last_step):
            # A run that starts afresh keeps the earlier one's metrics in the folder, and so in the tracker.
            if self.files.went_back:
                self.tracker.retire()
            else:
                self.tracker.close("stopped")
            self.begin_anew()
            self.files.rewind()
            self.send_new_rows(is_whole)
        if (settings := self.files.settings()) != self.settings:
            self.tracker.configure(settings)
            self.settings = settings

    def send_new_rows(self, is_whole: bool) -> bool:
        """Returns False at a step that the tracker has otherwise, with all lines read."""
        agrees = True
        rows: list[Row] = []
        for row in self.files.new_rows(with_last=is_whole):
            self.step = row.step
            if row.step <= self.journal.last_step:
                agrees = agrees and self.journal.agrees_with(row)
            elif agrees:
                rows.append(row)
            if len(rows) == ROWS_AT_ONCE:
                self.send(rows)
                rows = []
        self.send(rows)
        return agrees

    def send(self, rows: list[Row]) -> None:
        if rows:
            self.journal.add(rows)
            self.tracker.send(rows)
