"""Names for the array types that signatures use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Bool = NDArray[np.bool_]
F32 = NDArray[np.float32]
F64 = NDArray[np.float64]
I16 = NDArray[np.int16]
I64 = NDArray[np.int64]
Array = NDArray[Any]
Arrays = dict[str, Array]
"""Named numeric arrays: the stored form of every model and voiceprint."""
