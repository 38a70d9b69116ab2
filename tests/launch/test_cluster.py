"""Several nodes: pretended ones, and hosts that are network namespaces."""

import json
from pathlib import Path

from tests.launch.command import LOCKSTEP, MPIRUN, SMALL, CommandTest

CLUSTER = str(Path(__file__).parents[1] / "support/cluster.sh")
BENCH = [LOCKSTEP, "bench", "collectives", "run.device=cpu", "--json"]


class Nodes(CommandTest):
    def test_traffic_goes_into_the_metrics(self):
        self.train("parallel.ranks_per_node=2", "parallel.collectives=hierarchical", ranks=4)
        setup, step, *_ = self.metrics()
        size = setup["setup"]["memory"]["gradients"]
        self.assertEqual(setup["setup"]["nodes"], 2)
        self.assertAlmostEqual(step["bytes_between_nodes"] / size, 2, places=2)
        self.assertAlmostEqual(step["bytes_within_nodes"] / size, 4, places=2)

    def test_tensor_parallelism_across_nodes_is_warned_of(self):
        self.assertIn(
            "parallel.tensor=2 crosses nodes", self.train("parallel.tensor=2", "parallel.ranks_per_node=1").stderr
        )
        self.assertNotIn("crosses", self.train("parallel.tensor=2", "run.dir=other").stderr)

    def test_the_benchmark_covers_each_axis(self):
        done = self.launch(*MPIRUN, "-n", "6", *BENCH, "--bytes=6KB", "parallel.tensor=2")
        rows = [json.loads(line) for line in done.stdout.splitlines()]
        self.assertEqual([(row["axis"], row["ranks"]) for row in rows], [("data", 3)] * 8 + [("tensor", 2)] * 8)
        self.assertAlmostEqual(rows[0]["algbw_gb_s"], rows[0]["bytes"] / rows[0]["time_s"] / 1e9)
        self.assertAlmostEqual(rows[0]["busbw_gb_s"] / rows[0]["algbw_gb_s"], 4 / 3)
        self.assert_refused(self.launch(*BENCH), "mpirun")


class Hosts(CommandTest):
    def on_cluster(self, slots, placement, *command):
        done = self.launch(CLUSTER, slots, "10gbit", "--map-by", placement, *command)
        if done.returncode == 77:
            self.skipTest(done.stderr.strip())
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def test_the_least_bytes_cross_whatever_the_placement(self):
        least = {"all_reduce": 2, "reduce_scatter": 1, "all_gather": 1, "all_to_all": 4}  # times the size
        for placement in ("slot", "node"):
            lines = self.on_cluster("4,4", placement, *BENCH, "--bytes=4MB", "--repeats=2").splitlines()
            rows = [row for row in map(json.loads, lines) if row["algorithm"] == "hierarchical"]
            self.assertEqual(len(rows), 4)
            for row in rows:
                with self.subTest((placement, row["collective"])):
                    self.assertAlmostEqual(
                        row["interface_bytes"] / row["bytes"] / least[row["collective"]], 1.05, delta=0.05
                    )

    def test_uneven_hosts_in_round_robin_train_as_one_rank(self):
        self.on_cluster(
            "2,4",
            "node",
            LOCKSTEP,
            "train",
            *SMALL,
            "data.global_batch=6",
            "parallel.tensor=2",
            "parallel.zero=3",
            "parallel.collectives=hierarchical",
        )
        self.assertEqual([place["host"] for place in self.metrics("ranks.jsonl")], ["host0"] * 2 + ["host1"] * 4)
        spread = self.losses()
        self.train("data.global_batch=6", "run.dir=one", ranks=1)
        for got, expected in zip(spread, self.losses("../one/metrics.jsonl")):
            self.assertAlmostEqual(got, expected, places=4)
        self.assertEqual(len(spread), 4)
