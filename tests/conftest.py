"""Settings that all tests share."""

import os

# Small matrices gain nothing from BLAS threads, and parallel test processes fight over them.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
