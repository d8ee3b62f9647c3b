"""The kernel cache, and each use of Numba's private interfaces. These tests guard a Numba upgrade."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.core import cgutils
from numba.extending import intrinsic

from hjb.numerics import jit

REPOSITORY_ROOT = Path(jit.__file__).parents[2]
SOURCES = {
    "__init__.py": "",
    "numerics/__init__.py": "",
    "constants/__init__.py": "from .values import OFFSET",
    "constants/values.py": "OFFSET = 10",
    "callee.py": """
from hjb.numerics.jit import helper
from hjb.constants import OFFSET as SHIFT

@helper
def add_offset(x):
    return x + SHIFT
""",
    "caller.py": """
from hjb import (  # (a comment)
    callee,
)
from hjb.numerics import jit

@jit.kernel
def evaluate(x):
    return callee.add_offset(x)
""",
}
CACHED_KERNEL_SCRIPT = "from hjb.caller import evaluate; print(evaluate(1), len(evaluate.stats.cache_hits))"
UNCOMPILED_SCRIPT = """
import numpy as np
from hjb.numerics import jit

@jit.helper
def store_time(t, x, batch, count, parameters):
    batch[0, 0] = t

batch = np.zeros((1, 1))
assert jit.borrowed(batch) is batch
jit.call_batch_function(jit.get_batch_function_address(store_time), 2.0, 0.0, batch, 1, np.zeros(0))
assert batch[0, 0] == 2
assert jit.get_python_function(store_time) is store_time
"""
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs XDG_CACHE_HOME")


@pytest.fixture
def package(tmp_path):
    """Create a minimal package around the real `jit.py`."""
    package = tmp_path / "hjb"
    for name, source in SOURCES.items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_text(source)
    shutil.copy(jit.__file__, package / "numerics")
    return package


def run_script(script, directory, **variables):
    command = [sys.executable, "-B", "-c", script]
    return subprocess.check_output(command, cwd=directory, env=os.environ | variables, timeout=300)


def run_cached_kernel(package):
    """Return the kernel's value and its number of cache hits, from a new process."""
    user_cache = str(package.parent / "user_cache")
    output = run_script(CACHED_KERNEL_SCRIPT, package.parent, NUMBA_CACHE_DIR="", XDG_CACHE_HOME=user_cache)
    return tuple(map(int, output.split()))


@requires_linux
def test_read_only_install_is_recompiled_after_an_upgrade(package):
    (package / "__pycache__").touch()  # a file is unwritable as a directory, even for root
    assert [run_cached_kernel(package), run_cached_kernel(package)] == [(11, 0), (11, 1)]
    assert list((package.parent / "user_cache").rglob("*.nbc"))
    (package / "constants" / "values.py").write_text("OFFSET = 20")
    assert run_cached_kernel(package) == (21, 0)


@requires_linux
def test_kernel_runs_with_no_writable_cache(package):
    (package / "__pycache__").touch()
    (package.parent / "user_cache").touch()
    assert run_cached_kernel(package) == (11, 0)


def test_compile_cached_restores_numba_configuration():
    def record_configuration(function, **options):
        return numba.config.CACHE_DIR

    expected = (numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES)
    assert jit.compile_cached(jit.is_jitted, record_configuration) != numba.config.CACHE_DIR
    assert expected == (numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES)


@intrinsic
def is_reference_counted(typing_context, array_type):
    def generate_code(context, builder, signature, arguments):
        array = context.make_array(array_type)(context, builder, arguments[0])
        return cgutils.is_not_null(builder, array.meminfo)

    return numba.types.boolean(array_type), generate_code


class ScaledArray(NamedTuple):
    factor: float
    values: np.ndarray


def test_borrowed_shares_memory_without_reference_counting():
    @jit.kernel
    def scale_first_value(scaled, out):
        borrowed_scaled, borrowed_out = jit.borrowed((scaled, out))
        borrowed_out[0] = borrowed_scaled.factor * borrowed_scaled.values[0]
        arrays = (out, borrowed_out, borrowed_scaled.values)
        return [is_reference_counted(array) for array in arrays]

    out = np.zeros(1)
    reference_count = sys.getrefcount(out)
    assert scale_first_value(ScaledArray(3.0, np.full(1, 2.0)), out) == [True, False, False]
    assert out[0] == 6
    assert sys.getrefcount(out) == reference_count


def test_uncounted_leaves_reference_counts_and_its_callees_unchanged():
    @jit.helper
    def sum_copy(values):
        return values.copy().sum()  # an allocation, which needs reference counting

    @jit.uncounted
    def scale_sum(scaled):
        return scaled.factor * sum_copy(scaled.values)

    @jit.kernel
    def call(scaled):
        return scale_sum(scaled)

    values = np.arange(4.0)
    reference_count = sys.getrefcount(values)
    assert call(ScaledArray(3.0, values)) == 18
    assert sys.getrefcount(values) == reference_count
    assert not scale_sum.overloads[scale_sum.signatures[0]].target_context.enable_nrt


def test_private_interfaces_have_fallbacks_when_jit_is_disabled():
    run_script(UNCOMPILED_SCRIPT, REPOSITORY_ROOT, NUMBA_DISABLE_JIT="1")


def test_call_by_address_passes_arguments_and_propagates_exceptions():
    @jit.bounds_checked
    def store_sum(t, x, batch, count, parameters):
        batch[0, 0] = t + x + parameters[count]

    @jit.kernel
    def call(address, batch, count, parameters):
        jit.call_batch_function(address, 1.0, 20.0, batch, count, parameters)

    address = jit.get_batch_function_address(store_sum)
    batch = np.zeros((1, 1))
    parameters = np.array([0.0, 300.0])
    call(address, batch, 1, parameters)
    assert batch[0, 0] == 321
    with pytest.raises(IndexError):
        call(address, batch, 2, parameters)


def test_as_runtime_int_avoids_a_specialization_for_each_literal():
    @jit.helper
    def double(value):
        return 2 * value

    @jit.kernel
    def add_doubles():
        return double(jit.as_runtime_int(1)) + double(jit.as_runtime_int(2))

    assert add_doubles() == 6
    assert len(double.signatures) == 1


def test_compilation_time_is_recorded_only_while_compiling():
    increment = jit.kernel(lambda x: x + 1)
    with jit.record_compilation_times() as first_call:
        increment(1)
    with jit.record_compilation_times() as second_call:
        increment(1)
    assert sum(first_call) > 0
    assert second_call == []


def test_untypable_function_raises_a_compilation_error():
    with pytest.raises(jit.COMPILATION_ERRORS):
        jit.kernel(lambda x: x.missing_attribute)(1)


def test_inspection_distinguishes_numba_wrappers():
    def negate(x):
        return -x

    def copy_value(x, out):
        out[0] = x

    jitted = jit.inlined(negate)
    assert jit.is_jitted(jitted)
    assert not jit.is_jitted(negate)
    assert jit.get_python_function(jitted) is negate
    assert jit.get_python_function(negate) is negate
    assert jit.get_jit_options(jitted)["forceinline"]
    wrappers = [
        numba.cfunc("f8(f8)")(negate),
        numba.vectorize(negate),
        numba.guvectorize("()->()")(copy_value),
    ]
    assert all(map(jit.is_cfunc_or_ufunc, wrappers))
    assert not jit.is_cfunc_or_ufunc(jitted)


def test_cuda_simulator_is_detected():
    script = "from hjb.numerics.jit import is_cuda_simulated; print(int(is_cuda_simulated()))"
    assert int(run_script(script, REPOSITORY_ROOT, NUMBA_ENABLE_CUDASIM="1")) == 1
    assert int(run_script(script, REPOSITORY_ROOT, NUMBA_ENABLE_CUDASIM="0")) == 0


def test_private_numba_interfaces_are_used_only_in_jit_module():
    private_use = re.compile(
        r"numba\.(core|extending|np|misc|config)\b|from numba import .*\b(config|types)\b"
        r"|\.(py_func|targetoptions|overloads)\b"
    )
    paths = [path for package in ("hjb", "bsde") for path in (REPOSITORY_ROOT / package).rglob("*.py")]
    users = [path for path in paths if private_use.search(path.read_text(encoding="utf-8"))]
    assert users == [Path(jit.__file__)]
