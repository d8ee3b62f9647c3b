"""The example series, which `example:NAME` refers to wherever an input file is expected."""

import os
from pathlib import Path

DATA_DIRECTORY = Path(__file__).parent


def resolve_input_path(name: str | os.PathLike[str]) -> Path:
    """Return the existing file that `name` refers to: a path, or an example such as "example:nile"."""
    examples = {f"example:{path.stem}": path for path in sorted(DATA_DIRECTORY.glob("*.csv"))}
    path = examples.get(str(name), Path(name))
    if not path.is_file():
        raise FileNotFoundError(
            f"there is no file {str(name)!r}. The example series are {', '.join(examples)}"
        )
    return path
