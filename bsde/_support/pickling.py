"""Serialisation of jobs for other processes, with lambdas, closures and deferred evaluation."""

import io
import pickle
import types
from annotationlib import Format, ForwardRef, call_evaluate_function, get_annotations
from typing import Any, TypeAliasType

import cloudpickle

_LAZY_IMPORT_TYPE = getattr(types, "LazyImportType", None)  # Python 3.15


def resolve_lazy_import(value: Any) -> Any:
    """Return the target of a `lazy import`, or any other `value` unchanged."""
    return value.resolve() if type(value) is _LAZY_IMPORT_TYPE else value


class _Pickler(cloudpickle.Pickler):
    """Extends cloudpickle to lazy imports, deferred annotations and `type` aliases."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _LAZY_IMPORT_TYPE:
            return _return_argument, (value.resolve(),)
        if type(value) is ForwardRef:  # it references all the globals of its module
            return ForwardRef, (value.__forward_arg__,)
        if type(value) is TypeAliasType and value.__module__ == "__main__":  # which a worker cannot import
            definition = call_evaluate_function(value.evaluate_value, Format.STRING)
            return TypeAliasType, (value.__name__, definition)
        try:
            return super().reducer_override(value)
        except NameError, AttributeError, ImportError, TypeError:
            if not isinstance(value, types.FunctionType):
                raise
            # An annotation cannot be evaluated, as with an import under `if TYPE_CHECKING`.
            return super().reducer_override(_copy_with_string_annotations(value))


def _return_argument(value: Any) -> Any:
    return value


def _copy_with_string_annotations(function: types.FunctionType) -> types.FunctionType:
    copied = types.FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
        function.__kwdefaults__,
    )
    for name in ("__module__", "__qualname__", "__doc__", "__dict__"):
        setattr(copied, name, getattr(function, name))
    copied.__annotations__ = get_annotations(function, format=Format.STRING)
    return copied


def serialize(value: object) -> bytes:
    """Return bytes for `pickle.loads`, or raise `ValueError` if `value` cannot leave this process."""
    buffer = io.BytesIO()
    try:
        _Pickler(buffer).dump(value)
    except (pickle.PicklingError, TypeError) as error:
        raise ValueError(f"the work cannot be sent to another process ({error}): use threads") from error
    return buffer.getvalue()
