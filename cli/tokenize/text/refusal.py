"""Bad input, which ends the tool with one message."""

import importlib
import sys
from types import ModuleType


class Refusal(Exception):
    """Bad input. The message names the cause and the remedy."""


class BadRecord(Exception):
    """One record that cannot be used, which --skip-bad leaves out."""


def need(module: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.split(".")[0]
        raise Refusal(
            f"{purpose} needs the Python package {package}, which {sys.executable} lacks; run `python3 -m venv venv && "
            "venv/bin/pip install tokenizers pyarrow jinja2`, and then activate that or set "
            "LOCKSTEP_PYTHON=venv/bin/python"
        ) from error
