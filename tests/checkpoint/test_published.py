"""Folders in the forms in which recent models are published: quantised, beside a vision tower, or with MTP blocks."""

import json
import math
import random
import shutil
import struct

from tests.checkpoint.folders import QUICK, REFERENCE, FolderTest, reference_weights, renamed, write_weights
from tests.reference.check_reference import read_safetensors
from tests.support import texts
from tests.support.command import LOCKSTEP

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
FP8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [16, 20]}


def from_e4m3(code):
    exponent, fraction = code >> 3 & 15, (code & 7) / 8
    return (-1) ** (code >> 7) * ((1 + fraction) * 2.0 ** (exponent - 7) if exponent else fraction * 2.0**-6)


def as_fp8(tensors, expected):
    """Random codes for the blocks' matrices, whose edges cut the last blocks of scales short."""
    draw, (high, wide) = random.Random(0), FP8["weight_block_size"]
    for name in [name for name in tensors if "_proj" in name]:
        rows, cols = shape = tensors[name][0]
        grid = [math.ceil(rows / high), math.ceil(cols / wide)]
        scales = [draw.randint(1, 9) * 2.0**-14 for _ in range(math.prod(grid))]
        codes = bytes(draw.choice([0, 128]) + draw.randrange(127) for _ in range(rows * cols))
        tensors[name] = shape, codes, "F8_E4M3"
        tensors[f"{name}_scale_inv"] = grid, struct.pack(f"<{len(scales)}f", *scales), "F32"
        expected[name] = [
            from_e4m3(code) * scales[i // cols // high * grid[1] + i % cols // wide] for i, code in enumerate(codes)
        ]
    return tensors


def as_mxfp4(tensors, expected):
    """Random codes for the experts, in runs of 32 inputs."""
    draw = random.Random(0)
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name)[0]
        runs = [experts, outputs, inputs // 32]
        scales = bytes(draw.randint(119, 123) for _ in range(math.prod(runs)))
        blocks = draw.randbytes(16 * len(scales))
        tensors[f"{name}_blocks"], tensors[f"{name}_scales"] = ([*runs, 16], blocks, "U8"), (runs, scales, "U8")
        codes = [code for byte in blocks for code in (byte & 15, byte >> 4)]
        values = [(-1) ** (code >> 3) * E2M1[code & 7] * 2.0 ** (scales[i // 32] - 127) for i, code in enumerate(codes)]
        expected[name] = [
            values[(e * outputs + o) * inputs + i]
            for e in range(experts)
            for i in range(inputs)
            for o in range(outputs)
        ]
    return tensors


class Published(FolderTest):
    def assert_loads_as(self, expected, case, *words):
        done = self.first_step(case, "optimizer.lr=0", *words)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertNotIn("quantization_config", self.exported_config())
        exported = read_safetensors(self.dir / "out/model.safetensors")
        self.assertGreater(len(expected), 1)
        for name, values in expected.items():
            self.assertTrue(list(exported[name][1]) == values, name)

    def test_fp8_with_a_scale_for_each_block(self):
        expected = {}
        self.folder("deepseek-v3", lambda tensors: as_fp8(tensors, expected), quantization_config=FP8)
        self.assert_loads_as(expected, "deepseek-v3")
        self.folder("deepseek-v3", lambda tensors: as_fp8(tensors, {}))
        self.assert_refused(self.first_step("deepseek-v3"), "quantization_config")
        self.folder(
            "deepseek-v3", lambda tensors: as_fp8(tensors, {}), quantization_config=FP8 | {"weight_block_size": [8, 8]}
        )
        self.assert_refused(self.first_step("deepseek-v3"), "a scale for each block of 8 x 8")

    def test_mxfp4(self):
        shape = ["model.layers=1", "model.hidden=64", "model.heads=2", "model.kv_heads=1", "model.vocab=257"]
        experts = ["model.experts=4", "model.expert_ffn=32", "model.from=gpt-oss-20b"]
        self.succeed(*shape, *experts, "run.steps=1", ranks=1)
        self.output(LOCKSTEP, "export", "run", "model", "--dtype=bf16")
        expected, config = {}, self.dir / "model/config.json"
        write_weights(self.dir / "model/model.safetensors", as_mxfp4(reference_weights(self.dir / "model"), expected))
        config.write_text(
            json.dumps(json.loads(config.read_text()) | {"quantization_config": {"quant_method": "mxfp4"}})
        )
        self.assert_loads_as(expected, "gpt-oss")

    def test_the_text_part_beside_a_vision_tower(self):
        tower = {
            "vision_tower.vision_model.post_layernorm.bias": ([1], b"00"),
            "multi_modal_projector.mm_soft_emb_norm.weight": ([1], b"00"),
        }
        for prefix in ("language_model.model.", "model.language_model."):
            config = (
                self.folder("gemma3", lambda tensors, prefix=prefix: renamed(r"^model\.", prefix)(tensors) | tower)
                / "config.json"
            )
            config.write_text(
                json.dumps({"model_type": "gemma3", "text_config": json.loads(config.read_text()), "vision_config": {}})
            )
            self.assert_transformers_loss("gemma3")
        self.assertEqual(self.exported_config()["model_type"], "gemma3_text")

    def test_qwen35_beside_its_vision_tower_and_mtp_block(self):
        others = {"model.visual.merger.norm.bias": ([1], b"00"), "mtp.fc.weight": ([1], b"00")}
        nested = renamed(r"^model\.", "model.language_model.")
        config = self.folder("qwen3.5", lambda tensors: nested(tensors) | others) / "config.json"
        text = json.loads(config.read_text())
        text["rope_parameters"] |= {"mrope_section": [2, 1, 1], "mrope_interleaved": True}
        config.write_text(json.dumps({"model_type": "qwen3_5", "text_config": text, "vision_config": {}}))
        self.assert_transformers_loss("qwen3.5")
        self.assertEqual(self.exported_config()["model_type"], "qwen3_5_text")

    def test_kimi_linear_with_its_nested_fields_and_its_dense_blocks_name(self):
        sizes = {"num_heads": 4, "head_dim": 8, "short_conv_kernel_size": 4}
        self.folder(
            "kimi-linear",
            renamed(r"layers\.0\.block_sparse_moe", "layers.0.mlp"),
            linear_attn_config=sizes | {"full_attn_layers": [3], "kda_layers": [1, 2, 4]},
            first_k_dense_replace=1,
            auto_map={"AutoModelForCausalLM": "modeling_kimi.Model"},
            **dict.fromkeys(["layer_types", "mlp_layer_types", "linear_num_heads", "linear_head_dim"]),
        )
        self.assert_transformers_loss("kimi-linear")

    def test_nemotron_with_a_pattern_and_a_bare_infinity(self):
        fields = {"layers_block_type": None, "time_step_limit": [0.0, math.inf]}
        config = self.folder("nemotron-h", hybrid_override_pattern="ME*-M", **fields) / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()), indent=2))
        self.assert_transformers_loss("nemotron-h")
        self.assertEqual(self.exported_config()["time_step_limit"], [0, {"__float__": "Infinity"}])
        self.folder("nemotron-h", hybrid_override_pattern="MX*-M", **fields)
        self.assert_refused(self.first_step("nemotron-h"), "hybrid_override_pattern")

    def test_kimi_k2_is_a_deepseek_v3_despite_its_code(self):
        self.folder("deepseek-v3", model_type="kimi_k2", auto_map={"AutoModelForCausalLM": "modeling_deepseek.Model"})
        self.assert_transformers_loss("deepseek-v3")
        self.assertEqual(self.exported_config()["model_type"], "deepseek_v3")

    def test_mtp_blocks_are_trained_only_if_asked_for_and_start_at_random_if_absent(self):
        case = "deepseek-v3-mtp"
        self.folder(case, lambda t: t | {"model.layers.3.embed_tokens.weight": t["model.embed_tokens.weight"]})
        self.assert_transformers_loss(case, "model.mtp_layers=0")
        self.assertNotIn("mtp_loss", (self.dir / "run/metrics.jsonl").read_text())
        self.assertEqual(self.exported_config()["num_nextn_predict_layers"], 0)
        shutil.rmtree(self.dir / "out")
        self.folder("deepseek-v3")
        self.assert_transformers_loss("deepseek-v3", "model.mtp_layers=1")
        self.assertIn("mtp_loss", (self.dir / "run/metrics.jsonl").read_text())
        self.assertEqual(self.exported_config()["num_nextn_predict_layers"], 1)
        self.assertIn("model.layers.4.eh_proj.weight", read_safetensors(self.dir / "out/model.safetensors"))

    def test_each_family_evaluates_and_samples_alike_from_its_checkpoint_and_its_export(self):
        hybrids = ("qwen3-next", "kimi-linear", "nemotron-h")
        for case in ("smollm3", "olmo3", "gemma3", "qwen2-moe", "gpt-oss", "glm4-moe", "deepseek-v3-mtp", *hybrids):
            with self.subTest(case):
                texts.write_tokenizer(self.folder(case), unused_ids=257 - len(texts.WORDS))
                self.assert_transformers_loss(case)
                self.output(LOCKSTEP, "export", "run", case)
                words = [
                    f"data.valid={REFERENCE / case / 'tokens.bin'}",
                    "data.seq_len=48",
                    "data.global_batch=4",
                    "eval.batches=1",
                    "--json",
                    *QUICK,
                ]
                losses = [json.loads(self.output(LOCKSTEP, "eval", path, *words))["loss"] for path in ("run", case)]
                self.assertAlmostEqual(*losses, delta=1e-6)
                samples = [
                    self.output(LOCKSTEP, "sample", path, "--prompt=a", "--tokens=20", *QUICK) for path in ("run", case)
                ]
                self.assertEqual(*samples)
