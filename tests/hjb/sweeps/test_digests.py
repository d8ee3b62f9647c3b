"""The digests that identify a sweep's functions."""

import importlib
import sys

import pytest

import hjb
from hjb.sweeps.digests import compute_digest
from tests.support.cases import MODEL, PENALTY

SOURCE = """
import functools, numba, numpy as np, pandas as pd, scipy.stats, helpers
from dataclasses import dataclass
SCALE, TABLE, UNUSED = np.array([1.0]), pd.DataFrame({"a": [2]}), 0

@dataclass
class Shift:
    by: float
    @property
    def twice(self): return 3 * self.by
    @staticmethod
    def root(x): return np.sqrt(x)
SHIFT = Shift(4)

@functools.cache
def cached(n): return 5 if n in {"a", "b"} else cached(n - 1)
@numba.njit
def compiled(x): return x + 6
def make(offset): return lambda x, power=7: x ** power + offset
CLOSURE = functools.partial(make(8), 9)
DISTRIBUTION = scipy.stats.norm(10)

def measure(case):
    from late import LATE
    values = [SCALE, TABLE, SHIFT.twice, cached(1), compiled(1), CLOSURE(), DISTRIBUTION.cdf(0)]
    return [*values, helpers.helper(), LATE]
"""


def test_function_digest_covers_all_dependencies(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    sources = {"study": SOURCE, "helpers": "def helper(): return 11\nOTHER = 12", "late": "LATE = 13"}

    def compute_edited_digest(old, new):
        assert old in "".join(sources.values())
        for name, text in sources.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
        importlib.invalidate_caches()
        try:
            return compute_digest(importlib.import_module("study").measure)
        finally:
            for name in sources:
                sys.modules.pop(name, None)

    original_digest = compute_edited_digest("SCALE", "SCALE")
    assert compute_edited_digest("import functools", "\n# a note\nimport functools") == original_digest
    significant_texts = [
        "= 12",
        "[1.0]",
        "[2]",
        "3 *",
        "(4)",
        "n 5",
        "+ 6",
        "=7",
        "(8)",
        " 9)",
        "(10)",
        "11",
        "13",
    ]
    edits = [
        (old, "".join("2" + character if character.isdigit() else character for character in old))
        for old in significant_texts
    ]
    for old, new in [*edits, ("np.sqrt", "np.log"), ('"b"', '"c"'), ("stats.norm", "stats.expon")]:
        assert compute_edited_digest(old, new) != original_digest, old


def test_unhashable_closure_variable_is_rejected(tmp_path):
    numbers = (n for n in range(3))
    with pytest.raises(ValueError, match="use a generator"):
        hjb.sweep(MODEL, PENALTY, measure=lambda case: next(numbers), folder=tmp_path)
