"""Pickle support for a `Price`, whose solver state holds closures and every simulated path."""

import copyreg
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import cloudpickle

from hjb.recursive.pricing import Price
from hjb.serialization.files import load, save


def _reduce_price(price: Price) -> tuple[Callable[[bytes, bytes], Price], tuple[bytes, bytes]]:
    """Reduce `price` to its saved file, and the user's functions that the file omits."""
    request = price.get_request()
    penalty = request.problem.penalty
    functions = {"running": penalty.running, "initial": penalty.initial, "phi": request.payoff.phi}
    with TemporaryDirectory() as directory:
        path = Path(directory, "price.hjb")
        save(price, path)
        return _restore_price, (path.read_bytes(), cloudpickle.dumps(functions))


def _restore_price(archive: bytes, pickled_functions: bytes) -> Price:
    with TemporaryDirectory() as directory:
        path = Path(directory, "price.hjb")
        path.write_bytes(archive)
        return load(path, **cloudpickle.loads(pickled_functions))


copyreg.pickle(Price, _reduce_price)
