"""servesim predicts how an LLM deployment will perform, and says how far to trust the answer.

Each function is a command, and its keywords are that command's flags:

>>> servesim.simulate(model="qwen3-30b-a3b", gpu="h100", tp=2).summary["mean_tpot_ms"]
"""

from . import _native, comm, trace, tuned
from ._commands import (
    calibrate,
    compare,
    fits,
    gpus,
    models,
    plan,
    probe,
    simulate,
    step,
    sweep,
    validate,
)
from ._plugins import Batch, Replica, Request
from ._result import Result, ServesimError, ServesimWarning, UsageError

__version__ = _native.VERSION
_native.identify(_native.__file__)

__all__ = [
    "Batch",
    "Replica",
    "Request",
    "Result",
    "ServesimError",
    "ServesimWarning",
    "UsageError",
    "__version__",
    "calibrate",
    "comm",
    "compare",
    "fits",
    "gpus",
    "models",
    "plan",
    "probe",
    "simulate",
    "step",
    "sweep",
    "trace",
    "tuned",
    "validate",
]
