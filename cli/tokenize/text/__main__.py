"""What lockstep does with text: the command `tokenize`, and `encode` and `decode` for `sample` and `eval`.

Those two take a tokenizer and a JSON file, whose text or lists of ids they replace with the answer.
"""

import json
import signal
import sys
from pathlib import Path

import convert
from refusal import Refusal
from vocabulary import Vocabulary


def run(command: str, *words: str) -> None:
    if command == "tokenize":
        convert.main(list(words))
        return
    vocabulary, exchange = Vocabulary(words[0]), Path(words[1])
    request = json.loads(exchange.read_bytes())
    if command == "encode":
        exchange.write_text(json.dumps(vocabulary.opening + vocabulary.encode([request])[0]))
    else:
        exchange.write_text(json.dumps([vocabulary.decode(ids) for ids in request]))


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts are removed
    try:
        run(*sys.argv[1:])
        sys.stdout.close()  # a write that fails is found only now
    except (Refusal, OSError, KeyboardInterrupt) as error:
        print("lockstep:", str(error) or "interrupted", file=sys.stderr)
        return 2 if isinstance(error, Refusal) else 1
    return 0


sys.exit(main())
