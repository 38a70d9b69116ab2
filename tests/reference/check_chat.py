"""Checks the ids and masks of `tokenize --chat` against transformers', which it needs, for two published templates.

python -m tests.reference.check_chat

SmolLM3's template marks the assistant's turns. SmolLM2's does not, so transformers gets a copy with marks added.
"""

import json
import random
import subprocess
import tempfile
from array import array
from pathlib import Path

from transformers import PreTrainedTokenizerFast

from tests.support.command import LOCKSTEP

WORDS = ["Hello", "naïve", " 語", "🙂", "12345", "\n", "\n\n", " ", "  x", "'s", ".", "<b>", "<think>", "</think>"]
TOOLS = [{"type": "function", "function": {"name": "añadir", "description": "a < b", "parameters": {}}}]
WHOLE_TURN = "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"
MARKED_TURN = (
    "{% if message.role == 'assistant' %}{{ '<|im_start|>assistant\n' }}"
    "{% generation %}{{ message.content + '<|im_end|>\n' }}{% endgeneration %}{% else %}" + WHOLE_TURN + "{% endif %}"
)


def draw_record(dice):
    roles = ["system"] * dice.randrange(2) + ["user", "assistant"] * dice.randint(1, 4) + ["user"] * dice.randrange(2)
    messages = [{"role": role, "content": "".join(dice.choices(WORDS, k=dice.randrange(8)))} for role in roles]
    return {"messages": messages, "tools": dice.choice([None, TOOLS])}


def check(name, records, folder):
    (folder / "chats.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    command = [LOCKSTEP, "tokenize", "chats.jsonl", "--chat", f"--tokenizer={name}", "--out=a", "--overwrite"]
    subprocess.run(command, cwd=folder, check=True)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(name)
    template = tokenizer.chat_template
    if "endgeneration" not in template:
        assert WHOLE_TURN in template
        template = template.replace(WHOLE_TURN, MARKED_TURN)
    ids = array("H" if len(tokenizer) <= 1 << 16 else "i", (folder / "a.bin").read_bytes()).tolist()
    mask = list((folder / "a.mask").read_bytes()[8:])
    for record in records:
        ask = {"conversation": record["messages"], "tools": record["tools"], "return_dict": True}
        expected = tokenizer.apply_chat_template(**ask)["input_ids"]
        marked = tokenizer.apply_chat_template(**ask, chat_template=template, return_assistant_tokens_mask=True)
        assert ids[: len(expected)] == expected == marked["input_ids"], record
        assert mask[: len(expected)] == marked["assistant_masks"], record
        del ids[: len(expected)], mask[: len(expected)]
    assert not ids and not mask
    print(f"{name}: the same ids and masks for {len(records)} conversations")


if __name__ == "__main__":
    dice = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        for model in ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM3-3B"):
            check(model, [draw_record(dice) for _ in range(500)], Path(scratch))
