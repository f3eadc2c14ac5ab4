"""Proves that a test can fail, by running it again with one rule cut out of the product."""

import __future__

import inspect
import sys
import textwrap
from contextlib import ExitStack, contextmanager
from types import FunctionType
from typing import NamedTuple
from unittest.mock import patch

import numba
import pytest

from consumer.errors import StateError


class Cut(NamedTuple):
    """In the source of `function`, `old` becomes `new`."""

    function: object
    old: str
    new: str

    @contextmanager
    def made(self):
        original = getattr(self.function, "py_func", self.function)
        source = textwrap.dedent(inspect.getsource(original))
        assert source.count(self.old) == 1, f"{original.__name__} has changed; mend this cut"
        flags = __future__.annotations.compiler_flag
        module = compile(source.replace(self.old, self.new), "<cut>", "exec", flags)
        code = next(constant for constant in module.co_consts if inspect.iscode(constant))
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
        @pytest.mark.parametrize(
            "cut", [None, *rules.values()], ids=["whole", *(f"without_{rule}" for rule in rules)]
        )
        def run(cut):
            if cut is None:
                return test()
            with cut.made(), pytest.raises((AssertionError, StateError, pytest.fail.Exception)):
                return test()

        return run

    return decorate


def _replace_kernel(kernel, function, undo):
    compiled = numba.njit(function)
    for name, module in list(sys.modules.items()):
        if name.startswith("consumer.") and getattr(module, function.__name__, None) is kernel:
            undo.enter_context(patch.object(module, function.__name__, compiled))
