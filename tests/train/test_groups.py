"""Parameter groups through the command."""

import json

import h5py

from tests.support.command import CommandTest

FROZEN = 'optimizer.groups=[{match="*.k_proj.*",frozen=true},{match="*.mlp.*",frozen=true}]'
THAWED = 'optimizer.groups=[{match="*.k_proj.*",frozen=true},{match="*.mlp.*",lr_scale=2}]'
RUN = ["run.steps=8", "optimizer.lr=0.01", "optimizer.eps=1e-4", "checkpoint.keep=0"]


class Groups(CommandTest):
    def moments(self, step):
        with h5py.File(self.dir / f"run/checkpoints/step-{step:08}/index.h5") as index:
            names = [array["name"] for array in json.loads(index.attrs["arrays"])]
        return {name.split(".")[-2] for name in names if name.endswith("_proj.weight/exp_avg")}

    def test_a_thawed_tensor_keeps_its_own_step_count_through_elastic_resumes(self):
        self.succeed(*RUN, FROZEN, f"phase=[{{from_step=4,{THAWED}}}]", "run.dir=whole", ranks=1)
        done = self.succeed(*RUN, FROZEN, "run.stop_after=3", "parallel.zero=3")
        self.assertRegex(done.stdout, r"group   \*\.mlp\.\*: .* parameters, frozen")
        self.succeed(*RUN, THAWED, "run.stop_after=4", "parallel.tensor=2")
        self.succeed(*RUN, THAWED, ranks=1)
        self.assert_same_losses("whole", 1e-4)
        self.assertEqual(self.moments(3), {"q_proj", "v_proj", "o_proj"})
        self.assertEqual(self.moments(8) - self.moments(3), {"gate_proj", "up_proj", "down_proj"})

    def test_a_later_phase_is_checked_before_the_first_step(self):
        done = self.train('phase=[{from_step=3,optimizer.groups=[{match="*.experts.*"}]}]', ranks=1)
        self.assert_refused(done, "phase from step 3", "`*.experts.*`", "matches no tensor")

    def test_a_group_that_earlier_ones_empty_is_named(self):
        done = self.succeed('optimizer.groups=[{match="*"},{match="*.mlp.*",frozen=true}]', ranks=1)
        self.assertIn("take all that `*.mlp.*` matches", done.stderr)
