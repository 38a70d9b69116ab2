"""lockstep tokenize --chat. tests/reference/check_chat.py compares it with transformers."""

import json

import pyarrow
import pyarrow.parquet

from tests.cli.test_tokenize import TokenizeTest
from tests.support.texts import WORDS, write_spacing_tokenizer

# The word `all` opens the user's turn, and `ranks` the assistant's.
PLAIN = (
    "{% for m in messages %}{{ 'ranks' if m.role == 'assistant' else 'all' }} {{ m.content }} {{ eos_token }} "
    "{% endfor %}{{ 'ranks ' if add_generation_prompt }}"
)
CHAT = [("user", "keep"), ("assistant", "in step"), ("user", "with"), ("assistant", "one")]


def record(turns=CHAT):
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


def lines(*records):
    return "".join(json.dumps(one) + "\n" for one in records)


class Chat(TokenizeTest):
    def setUp(self):
        super().setUp()
        config = {"eos_token": "<end>", "chat_template": PLAIN}
        self.write({"words/tokenizer_config.json": json.dumps(config), "a.jsonl": lines(record())})

    def shown(self, *words, template=None):
        """The first document's words, with those that have a loss in capitals."""
        if template:
            words = [*words, "--chat-template", *self.write({"template": "\ufeff" + template})]
        ids = self.documents("--chat", *words)[0]
        mask = (self.dir / "out/a.mask").read_bytes()[8:]
        return " ".join(WORDS[id].upper() if learnt else WORDS[id] for id, learnt in zip(ids, mask, strict=False))

    def test_only_the_assistants_turns_have_a_loss_from_any_format(self):
        table = pyarrow.Table.from_pylist([record()])
        pyarrow.parquet.write_table(table, self.dir / "a.parquet")
        quoted = json.dumps(record()["messages"]).replace('"', '""')
        self.write({"a.csv": f'id,messages\r\n1,"{quoted}"\r\n'})
        for name in ("a.jsonl", "a.parquet", "a.csv"):
            self.assertEqual(self.shown(name), "all keep <end> ranks IN STEP <END> all with <end> ranks ONE <END>")

    def test_a_templates_own_marks_hold_and_it_is_recorded(self):
        template = "{% for m in messages %}all {% generation %}{{ m.content }}{% endgeneration %} ranks {% endfor %}"
        self.write({"b.jsonl": lines(record(CHAT[:2]))})
        self.assertEqual(self.shown("b.jsonl", template=template), "all KEEP ranks all IN STEP ranks")
        self.assertIn(template.encode(), (self.dir / "out/a.tokenizer").read_bytes())

    def test_a_template_may_drop_what_only_the_last_turn_has(self):
        template = PLAIN.replace("{{ m.content }}", "{{ 'naïve ' if loop.last and loop.index is even }}{{ m.content }}")
        expected = "all keep <end> ranks IN STEP <END> all with <end> ranks NAÏVE ONE <END>"
        self.assertEqual(self.shown("a.jsonl", template=template), expected)

    def test_a_token_that_straddles_the_start_of_a_turn_has_a_loss(self):
        write_spacing_tokenizer(self.dir / "pieces")
        self.write({"t": "b,a{% generation %}a,a{% endgeneration %}b,"})
        ids = self.documents("--chat", "--tokenizer=pieces", "--chat-template=t", "a.jsonl")[0]
        self.assertEqual(len(ids), 6)  # a space, then b, | aa | , | ab | ,
        self.assertEqual(list((self.dir / "out/a.mask").read_bytes()[8:]), [0, 0, 1, 1, 1, 0])

    def test_bad_records_and_templates_are_named(self):
        for bad, cause in (
            ({"messages": "keep"}, "not a list"),
            ({"messages": [{"from": "gpt", "value": "keep"}]}, "`role`"),
            (record([*CHAT, ("user", "keep"), ("Assistant", "in")]), "another case"),
            (record(CHAT[:1]), "`assistant`"),
            ({"messages": [*record()["messages"], {"role": "assistant"}]}, "`content`"),
        ):
            self.write({"b.jsonl": lines(record(), bad)})
            self.assert_refused(self.tokenize("--chat", "b.jsonl"), "b.jsonl:2", cause)
        self.assertEqual(len(self.documents("--chat", "b.jsonl", "--skip-bad")), 1)
        self.assert_refused(self.tokenize("a.jsonl", "--field=messages", "--overwrite"), "--chat")
        for template, cause in (
            ("{% for %}", "not valid"),
            ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
            ("{{ messages.__class__.__mro__ }}", "unsafe"),
            ("{{ messages | length }} " + PLAIN, "{% generation %}"),
        ):
            self.write({"t": template})
            self.assert_refused(self.tokenize("--chat", "a.jsonl", "--chat-template=t", "--overwrite"), cause)
        self.write({"words/tokenizer_config.json": "{}"})
        self.assert_refused(self.tokenize("--chat", "a.jsonl", "--overwrite"), "no chat template")
