"""The optimizers with state of their own kinds, through the real command."""

from tests.support.command import CommandTest

TWO_NODES = "parallel.ranks_per_node=1"


class Resume(CommandTest):
    def test_is_exact_with_checked_steps_before_it(self) -> None:
        for words in (
            ["optimizer.name=soap", "optimizer.block_size=24", "optimizer.refresh_every=2", "memory.offload=optimizer"],
            ["optimizer.moments=fp8", "parallel.zero=1", "run.precision=bf16"],
            ["parallel.compression=powersgd", TWO_NODES],
            ["optimizer.name=demo", TWO_NODES],
        ):
            with self.subTest(words[0]):
                whole, parts = f"whole-{words[0]}", f"parts-{words[0]}"
                self.succeed(*words, f"run.dir={whole}")
                self.succeed(*words, f"run.dir={parts}", "run.stop_after=2", "guard.check_every=1")
                log = self.succeed(*words, f"run.dir={parts}").stdout
                self.assertEqual(self.steps(parts), self.steps(whole))
                self.assertEqual(self.weights(parts), self.weights(whole))
                self.assertEqual("between 2 nodes; the training depends on" in log, TWO_NODES in words)

    def test_refuses_another_shape_of_state(self) -> None:
        self.succeed("optimizer.name=galore", "optimizer.rank=4", "run.stop_after=2", ranks=1)
        refused = self.train("optimizer.name=galore", "optimizer.rank=8", ranks=1)
        self.assert_refused(refused, "optimizer.rank", "checkpoint.with_optimizer=false")
