"""Proves that a test can fail, by running it again with one rule cut out of the product.

A cut rewrites source text, so harmless edits break it. The cuts therefore run apart from the other
tests, as `make test-cuts`. Each states how its test must fail: any other failure would show only
that the cut has broken the program.
"""

import inspect
import re
import sys
import textwrap
from contextlib import ExitStack, contextmanager
from types import FunctionType
from typing import NamedTuple
from unittest.mock import patch

import numba
import pytest


class Cut(NamedTuple):
    """In the source of `function`, `old` becomes `new`. The test's error matches `fails_with`."""

    function: object
    old: str
    new: str
    fails_with: str

    @contextmanager
    def made(self):
        original = getattr(self.function, "__wrapped__", self.function)
        source = textwrap.dedent(inspect.getsource(original))
        assert source.count(self.old) == 1, f"{original.__name__} has changed; mend this cut"
        module = compile(source.replace(self.old, self.new), "<cut>", "exec")
        codes = filter(inspect.iscode, module.co_consts)
        code = next(each for each in codes if each.co_name == original.__name__)
        with ExitStack() as undo:
            if original is self.function:
                undo.callback(setattr, original, "__code__", original.__code__)
                original.__code__ = code
            else:
                _replace_kernel(self.function, FunctionType(code, original.__globals__), undo)
            yield


def fails_without(**rules):
    """The test runs as the product is, and then must fail once for each of these `Cut`s."""

    def decorate(test):
        cuts = [
            pytest.param(cut, id=f"without_{rule}", marks=pytest.mark.cuts)
            for rule, cut in rules.items()
        ]

        @pytest.mark.parametrize("cut", [pytest.param(None, id="whole"), *cuts])
        def run(cut):
            if cut is None:
                return test()
            with cut.made(), pytest.raises((Exception, pytest.fail.Exception)) as raised:
                test()
            error = f"{raised.typename}: {raised.value}"
            assert re.search(cut.fails_with, error), f"it failed for another reason: {error:.300}"
            return None

        return run

    return decorate


def _replace_kernel(kernel, function, undo):
    compiled = numba.njit(function)
    for name, module in list(sys.modules.items()):
        if name.startswith("consumer.") and getattr(module, function.__name__, None) is kernel:
            undo.enter_context(patch.object(module, function.__name__, compiled))
