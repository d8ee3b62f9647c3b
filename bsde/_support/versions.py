"""The versions of the software that computed a result."""

import sys
from functools import cache

_DISTRIBUTION = "hjb"  # one distribution holds both packages


def get_versions(*libraries: str) -> dict[str, str]:
    """Return the versions of Python, of this distribution and of `libraries`, without importing them."""
    versions = {name: _get_distribution_version(name) for name in (_DISTRIBUTION, *libraries)}
    return {"python": sys.version.split()[0], **versions}


@cache
def _get_distribution_version(distribution: str) -> str:
    from importlib import metadata  # slow to import

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "unknown"
