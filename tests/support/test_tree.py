"""Rules of the source tree that no compiler checks."""

import re
import unittest
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = re.findall(r"^lockstep_folder\((\w+)", (ROOT / "CMakeLists.txt").read_text(), re.MULTILINE)


def sources(folder):
    return [path for path in (ROOT / folder).rglob("*") if path.suffix in (".cc", ".h", ".cu", ".cuh")]


class Tree(unittest.TestCase):
    def test_a_folder_includes_only_those_above_it_in_the_manual(self):
        manual = (ROOT / "docs/architecture.md").read_text()
        self.assertEqual(re.findall(r"^\| `(\w+)/` \|", manual, re.MULTILINE), FOLDERS)
        for number, folder in enumerate(FOLDERS):
            for path in sources(folder):
                used = set(re.findall(r'#include "(\w+)/', path.read_text()))
                self.assertLessEqual(used, set(FOLDERS[: number + 1]), path)

    def test_no_two_headers_define_one_type(self):
        """The linker would silently give both the code of one, wherever that is not inlined."""
        types = Counter()
        for text in (path.read_text() for folder in FOLDERS for path in sources(folder) if path.suffix == ".h"):
            namespaces = []
            for line in text.splitlines():
                if opened := re.fullmatch(r"namespace ([\w:]+) \{", line):
                    namespaces.append(opened[1])
                elif line.startswith("}  // namespace "):
                    namespaces.pop()
                elif defined := re.match(r"(?:struct|class|enum class) (\w+)(?: : .*)? \{", line):
                    types["::".join([*namespaces, defined[1]])] += 1
        self.assertEqual([name for name, count in types.items() if count > 1], [])
