"""log.rms_every through the command."""

from tests.support.command import CommandTest

RUN = ["data.ramp=2", "data.ramp_until=2", "model.dropout=0.1", "model.init_stddev=0.2", "parallel.zero=3"]


class Rms(CommandTest):
    def test_multiples_of_the_step_have_them_and_train_as_without(self):
        self.succeed(*RUN, "run.dir=plain")
        self.succeed(*RUN, "log.rms_every=2")
        self.assertEqual(self.steps(), self.steps("plain"))
        lines = [line for line in self.metrics() if "weight_rms" in line]
        self.assertEqual([line["step"] for line in lines], [2, 4])
        for line in lines:  # one within the ramp, and one after it
            self.assertAlmostEqual(line["weight_rms"]["model.embed_tokens.weight"], 0.2, delta=0.005)
            self.assertAlmostEqual(line["activation_rms"]["model.layers.0.input_layernorm"], 1, delta=0.005)
            self.assertIn("model.layers.0", line["activation_rms"])
            # A step of Adam is at most about the learning rate.
            self.assertAlmostEqual(line["update_rms"]["model.norm.weight"] / line["lr"], 0.7, delta=0.35)
