"""What lockstep does with text: the command `tokenize`, and `encode` and `decode` for `sample`."""

import json
import signal
import sys

import convert
from refusal import Refusal
from vocabulary import Vocabulary


def run(command: str, *words: str) -> None:
    if command == "tokenize":
        convert.main(list(words))
    elif command == "encode":
        vocabulary = Vocabulary(words[0])
        text = words[1].encode(errors="replace").decode()
        print(json.dumps({"ids": vocabulary.opening + vocabulary.encode([text])[0]}))
    else:
        print(json.dumps({"text": Vocabulary(words[0]).decode([int(word) for word in words[1:]])}))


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
