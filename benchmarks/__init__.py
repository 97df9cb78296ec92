"""Every published figure, from one command: `python -m benchmarks --help`."""

import sys
from pathlib import Path

# The stand-ins for telephone platforms, the synthetic voices and the file formats are those of the tests.
sys.path.append(str(Path(__file__).parents[1] / "tests"))
