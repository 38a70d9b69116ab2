"""What one rank does must not grow with the job. tests/support/counters.cc counts it."""

import json
from pathlib import Path

from tests.support.command import LOCKSTEP, MPIRUN, SMALL, CommandTest

COUNTERS = Path(LOCKSTEP).with_name("liblockstep_counters.so")
FILES = 200
JOB = ["data.train=ids/*.bin", "data.format=uint16", "model.hidden=32", "model.ffn=32", "parallel.zero=1"]
# Rank 0 keeps each rank's place, and all know each one's node.
BYTES_FOR_EACH_RANK = 250


class Growth(CommandTest):
    def count(self, ranks, *words):
        """Of the first rank, and of the last."""
        job = [*SMALL, *JOB, f"data.global_batch={ranks}", f"run.dir=run{ranks}", "guard.check_every=1", *words]
        self.output(*MPIRUN, "-n", str(ranks), "env", f"LD_PRELOAD={COUNTERS}", LOCKSTEP, "train", *job)
        return [json.loads((self.dir / f"counts-{rank}.json").read_text()) for rank in (0, ranks - 1)]

    def test_from_8_ranks_to_32_no_count_outgrows_the_logarithm(self):
        for file in range(FILES):
            self.write_ids(f"ids/{file}.bin", file % 100, 100 + file % 50)
        # The first launch starts and saves. The second resumes, and its steps are checked and timed for stragglers.
        for words in (["run.stop_after=1"], ["run.steps=24", "guard.check_every=2"]):
            few, many = self.count(8, *words), self.count(32, *words)
            for rank, (small, large) in enumerate(zip(few, many, strict=True)):
                large["bytes_received"] -= 32 * BYTES_FOR_EACH_RANK
                for name in small:
                    with self.subTest((words, "last" if rank else "first", name)):
                        self.assertLessEqual(large[name], small[name] * 5 / 3)
            self.assertGreater(many[0]["opens"], FILES)
            self.assertLess(many[1]["opens"], FILES / 2)
