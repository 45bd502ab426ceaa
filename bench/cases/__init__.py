"""Every row of the benchmark, in the order of the table."""

from cases import files

CASES = {case.key: case for case in files.CASES}
