"""A resumed sweep reuses every row whose inputs are unchanged, and no other."""

import importlib
import multiprocessing
import sqlite3
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from types import ModuleType

import pytest
import scipy.stats

import hjb
from hjb.sweeps import digests, software
from tests.support.cases import MODEL, PENALTY

SEEDS = range(2)
PREAMBLE = """
import dataclasses, functools, glob, importlib, io, os, runpy, sqlite3, sys, threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import hjb, numba, numpy as np, pandas as pd
"""
MEASURE = """
def measure(case):
    with open("calls.log", "a") as log:
        log.write("x")
    return float(get_value(case))
"""
MODULE_READERS = {
    "inner_import": "def get_value(case):\n import cfg\n return cfg.K",
    "inner_from": "def get_value(case):\n from cfg import K\n return K",
    "inner_submodule": "def get_value(case):\n import pack.sub\n return pack.sub.cfg.K",
    "inner_relative": "from pack.reader import get_value",
    "getattr": "import cfg\ndef get_value(case): return getattr(cfg, 'k'.upper())",
    "helper": "import cfg\ndef read(module): return module.K\ndef get_value(case): return read(cfg)",
    "container": "import cfg\nALL = {'a': [cfg]}\ndef get_value(case): return vars(ALL['a'][0])['K']",
    "import_module": "def get_value(case): return importlib.import_module('cfg').K",
    "computed_import": "import cfg\ndef get_value(case): return sys.modules['c' + 'FG'.lower()].K",
    "eval": "import cfg\ndef get_value(case): return eval('cfg.K')",
    "dataclass": """
import cfg
@dataclasses.dataclass(frozen=True, slots=True)
class Options:
    scale: Undefined = 1
    def read(self) -> Undefined: return cfg.K * self.scale
def get_value(case): return Options().read()
""",
}
RESOURCE_READERS = {
    "open": "def get_value(case): return open('k' + '.TXT'.lower()).read()",
    "numpy": "def get_value(case): return np.loadtxt('k' + '.TXT'.lower())",
    "pandas": "def get_value(case): return pd.read_csv('k' + '.TXT'.lower(), header=None).iloc[0, 0]",
    "memoised": """
@functools.cache
def load(): return Path('k' + '.TXT'.lower()).read_text()
load()
def get_value(case): return load()
""",
    "thread": """
def get_value(case):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: Path('k' + '.TXT'.lower()).read_text()).result()
""",
    "size": "def get_value(case): return os.path.getsize('size.bin')",
    "listing": "def get_value(case): return len(glob.glob('items/*'))",
    "environment": "def get_value(case): return os.getenv('sweep_k'.upper())",
    "database": """
def get_value(case): return next(sqlite3.connect('K.DB'.lower()).execute('select k from t'))[0]
""",
    "run_path": "def get_value(case): return runpy.run_path('CFG.PY'.lower())['K']",
}
VALUE_READERS = {
    "wrapped_partial": "get_value = functools.update_wrapper(functools.partial(lambda k, case: k, K), abs)",
    "string_buffer": "BUFFER = io.StringIO(str(K))\ndef get_value(case): return BUFFER.getvalue()",
    "globals": "def get_value(case): return globals()['k'.upper()]",
    "library_attribute": "np.SWEEP_K = K\ndef get_value(case): return np.SWEEP_K",
    "vectorize": "scale = numba.vectorize(lambda x: x * K)\ndef get_value(case): return scale.__wrapped__(1)",
    "singledispatch": """
get_value = functools.singledispatch(lambda case: 0)
get_value.register(hjb.Case, lambda case: K)
""",
    "partial_state": """
class Options:
    def __getstate__(self): return {}
OPTIONS = Options()
OPTIONS.k = K
def get_value(case): return OPTIONS.k
""",
}


@pytest.fixture(autouse=True)
def use_temporary_project(tmp_path, monkeypatch):
    """Work in an importable directory, and unload its modules afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(digests, "list_user_modules", partial(list_modules_in, tmp_path))
    write_files(
        {
            "cfg.py": "K = 1\nUNRELATED = (n for n in range(3))",
            "pack/__init__.py": "",
            "pack/sub.py": "import cfg",
            "pack/reader.py": "def get_value(case):\n from . import sub\n return sub.cfg.K",
        }
    )
    yield
    unload_modules()


def list_modules_in(directory):
    """Leave out the other test modules, whose state changes while the tests run."""
    return [
        module for module in software.list_user_modules() if Path(module.__file__).is_relative_to(directory)
    ]


def write_files(contents):
    for name, text in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    importlib.invalidate_caches()


def unload_modules():
    for name in [name for name in sys.modules if name.partition(".")[0] in ("cfg", "pack", "study", "tool")]:
        del sys.modules[name]


def run_sweep(measure=None, **options):
    """Return the distinct values in the table, and the number of cases that ran."""
    Path("calls.log").write_text("")
    measure = measure or importlib.import_module("study").measure
    table = hjb.sweep(MODEL, PENALTY, None, SEEDS, measure=measure, folder="cases", **options)
    assert table["error"].isna().all(), table["error"][0]
    assert list(table)[-2:] == ["value", "error"]
    return set(table["value"]), len(Path("calls.log").read_text())


@pytest.mark.parametrize("name", MODULE_READERS)
def test_changed_module_attribute_is_recomputed(name):
    write_files({"study.py": PREAMBLE + MODULE_READERS[name] + MEASURE})
    assert run_sweep() == ({1}, 2)
    assert run_sweep() == ({1}, 0)
    unload_modules()
    assert run_sweep() == ({1}, 0)
    sys.modules["cfg"].K = 2
    assert run_sweep() == ({2}, 2)
    unload_modules()
    write_files({"cfg.py": "K = 3"})
    assert run_sweep() == ({3}, 2)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("name", RESOURCE_READERS)
def test_changed_file_or_environment_variable_is_recomputed(name, monkeypatch):
    write_files({"study.py": PREAMBLE + RESOURCE_READERS[name] + MEASURE})
    for value in (1, 2):
        write_files(
            {"k.txt": str(value), "size.bin": "x" * value, f"items/{value}": "", "cfg.py": f"K={value}"}
        )
        monkeypatch.setenv("SWEEP_K", str(value))
        with closing(sqlite3.connect("k.db")) as database:
            database.executescript(f"drop table if exists t; create table t as select {value} as k")
        assert run_sweep() == ({value}, 2)
        monkeypatch.setenv("SLURM_JOB_ID", str(value))
        write_files({"unrelated.txt": str(value)})
        assert run_sweep() == ({value}, 0)


@pytest.mark.parametrize("name", VALUE_READERS)
def test_changed_value_in_a_notebook_is_recomputed(name, monkeypatch):
    monkeypatch.setattr("numpy.SWEEP_K", None, raising=False)
    for value, call_count in ((1, 2), (1, 0), (2, 2)):
        notebook = ModuleType("notebook")
        notebook.K = value
        exec(PREAMBLE + VALUE_READERS[name] + MEASURE, vars(notebook))
        assert run_sweep(notebook.measure) == ({value}, call_count)


@pytest.mark.parametrize("directory", ["site-packages", "editable"])
def test_changed_indirect_dependency_is_recomputed(directory, monkeypatch):
    """The version stays the same, and only a computed name reaches the package."""
    source = "import pkgutil\ndef get_value(case): return pkgutil.resolve_name('tool.core').K"
    write_files({"study.py": source + MEASURE, f"{directory}/tool/__init__.py": "__version__ = '1'"})
    monkeypatch.syspath_prepend(Path(directory).resolve())
    for value in (1, 2):
        write_files({f"{directory}/tool/core.py": f"K = {value}"})
        unload_modules()
        assert [run_sweep(), run_sweep()] == [({value}, 2), ({value}, 0)]


def test_change_to_this_package_is_recomputed(monkeypatch):
    write_files({"study.py": "def get_value(case): return 1" + MEASURE, "own/solver.py": "K = 1"})
    monkeypatch.setattr(software, "_OWN_DIRECTORIES", (*software._OWN_DIRECTORIES, Path("own").resolve()))
    assert [run_sweep(), run_sweep()] == [({1}, 2), ({1}, 0)]
    write_files({"own/solver.py": "K = 22"})
    assert run_sweep() == ({1}, 2)


def test_distribution_is_hashed_without_the_global_random_state():
    distribution = scipy.stats.norm(1)
    expected = digests.compute_digest(distribution)
    distribution.rvs()
    assert digests.compute_digest(distribution) == expected != digests.compute_digest(scipy.stats.norm(2))


def test_temporary_file_does_not_prevent_resuming():
    source = """
import tempfile
def get_value(case):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "k").write_text("1")
        return Path(directory, "k").read_text()
"""
    write_files({"study.py": PREAMBLE + source + MEASURE})
    assert [run_sweep(), run_sweep()] == [({1}, 2), ({1}, 0)]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("def get_value(case): return 1 + os.system('exit 0')", "starts a process"),
        ("import tool\ndef get_value(case): return tool.K", "uses tool"),
    ],
)
def test_case_with_untraceable_inputs_is_not_saved(source, reason, monkeypatch):
    write_files({"study.py": PREAMBLE + source + MEASURE, "site-packages/tool.py": "K = 1"})
    monkeypatch.syspath_prepend(Path("site-packages").resolve())
    monkeypatch.setattr("hjb.sweeps.cache._NATIVE_READERS", {"tool"})
    with pytest.warns(UserWarning, match=reason):
        assert [run_sweep(), run_sweep()] == [({1}, 2), ({1}, 2)]


def test_row_from_a_worker_with_an_outdated_module_is_not_saved():
    write_files({"study.py": MODULE_READERS["getattr"] + MEASURE})
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert [run_sweep(executor=pool), run_sweep()] == [({1}, 2), ({1}, 0)]
        sys.modules["cfg"].K = 2
        with pytest.warns(UserWarning, match="a worker has other code or values.*cfg"):
            run_sweep(executor=pool)
    assert run_sweep() == ({2}, 2)


SCRIPT = """
import abc, dataclasses, enum, multiprocessing, sys, time, typing
from concurrent.futures import ProcessPoolExecutor
import hjb
{imports}
if typing.TYPE_CHECKING:
    from pandas import DataFrame

class Base(abc.ABC):
    unit: DataFrame
    @abc.abstractmethod
    def read(self) -> DataFrame: ...

class Mode(enum.Enum):
    FAST = 1

type Table = DataFrame

class Pair[Item](typing.NamedTuple):
    first: Table

@dataclasses.dataclass(frozen=True)
class Options(Base):
    scale: Table
    table: DataFrame | None = None
    modes: list[Mode] = dataclasses.field(default_factory=lambda: [Mode.FAST])
    def read(self) -> DataFrame: return self.scale * cfg.K * Fraction(Pair(1).first)

def get_value(case: hjb.Case) -> DataFrame:
    return dataclasses.replace(OPTIONS, scale=int(sys.argv[1])).read()
{measure}
OPTIONS = Options(0)
START_TIME = time.time()
if __name__ == "__main__":
    penalty = hjb.Penalty(hjb.QuadraticCost(1, 1), hjb.SamplePrior(5))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        executor = pool if "processes" in sys.argv else None
        table = hjb.sweep(hjb.Model(), penalty, measure=measure, folder="cases", executor=executor)
    print(table["error"][0] or table["value"][0])
"""


@pytest.mark.parametrize(
    "keyword",
    [
        "",
        pytest.param(
            "lazy ", marks=pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy import")
        ),
    ],
)
def test_script_with_deferred_evaluation_resumes_in_a_new_process(keyword):
    imports = f"{keyword}import cfg\n{keyword}from fractions import Fraction"
    write_files({"script.py": SCRIPT.format(imports=imports, measure=MEASURE)})

    def run_script(*arguments):
        write_files({"calls.log": ""})
        command = [sys.executable, "-B", "-W", "error::UserWarning", "script.py", *arguments]
        return subprocess.check_output(command, text=True, timeout=300).strip(), Path("calls.log").read_text()

    assert run_script("2", "processes") == ("2.0", "x")
    assert run_script("2", "processes") == ("2.0", "")
    write_files({"cfg.py": "K = 5"})
    assert run_script("2", "processes") == ("10.0", "x")
