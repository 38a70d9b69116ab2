"""The installed command and library, away from the checkout."""

import json
import shutil
from pathlib import Path

from tests.launch.command import LOCKSTEP, MPIRUN, SMALL, CommandTest


class Install(CommandTest):
    def must(self, *command):
        done = self.launch(*command, timeout=300)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def test_an_outside_architecture_trains_and_resumes_on_another_layout(self):
        self.must("cmake", "--install", Path(LOCKSTEP).parent, "--prefix", "staged")
        (self.dir / "staged").rename(self.dir / "a prefix")
        self.assertEqual([path.name for path in (self.dir / "a prefix").rglob("*.h")], ["lockstep.h"])
        shutil.copytree(self.dir / "a prefix/share/doc/lockstep/examples/architecture", self.dir / "own")
        self.assertLess(sum(len(path.read_text().splitlines()) for path in (self.dir / "own").iterdir()), 100)
        self.must("cmake", "-S", "own", "-B", "build", f"-DCMAKE_PREFIX_PATH={self.dir / 'a prefix'}")
        self.must("cmake", "--build", "build")

        train = ["build/parallel_blocks", "train", *SMALL, "model.from=parallel-blocks", "model.layers=2"]
        self.must(*train, "run.dir=whole")
        self.must(*MPIRUN, "-n", "4", *train, "parallel.tensor=2", "parallel.pipeline=2", "run.stop_after=2")
        self.must(*MPIRUN, "-n", "4", *train, "parallel.context=2", "parallel.zero=3")
        for step, expected in zip(self.steps(), self.steps("whole"), strict=True):
            self.assertAlmostEqual(step[1], expected[1], 4)

        installed = "a prefix/bin/lockstep"
        self.must(installed, "export", "run", "model")
        evaluate = ["eval", "--json", "model", "data.valid=text.txt", "data.seq_len=16"]
        self.assertLess(json.loads(self.must("build/parallel_blocks", *evaluate))["loss"], self.losses()[0])
        self.assert_refused(self.launch(installed, *evaluate), "parallel-blocks")
        self.must(installed, "train", *SMALL, "run.dir=plain")
