"""Type aliases for NumPy arrays."""

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type IndexArray = NDArray[np.intp]
type Mask = NDArray[np.bool_]
