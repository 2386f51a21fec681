"""The QP solvers: DAQP, called from compiled code, and any that qpsolvers offers."""

import ctypes
import math
import warnings
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import daqp
import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from keyhole.compiled import Record, inner
from keyhole.errors import InputError, unknown
from keyhole.guard.records import MAX_ROWS, UNBOUNDED

UPDATE_EVERYTHING = 1 | 2 | 4 | 8 | 16  # DAQP's masks for H, A, f, the bounds and their senses
WORKSPACE_BYTES = 2048  # several times DAQPWorkspace, which is opaque here
# At OSQP's default tolerances the shaft leaves its port.
_OPTIONS: dict[str, dict[str, Any]] = {
    "osqp": {"eps_abs": 1e-8, "eps_rel": 1e-8, "max_iter": 20_000, "polishing": True, "raise_error": False}
}


@cache
def _library() -> ctypes.CDLL:
    # Calling `daqp.solve` from Python would double the step. Its module exports the C functions too.
    if not hasattr(library := ctypes.CDLL(daqp.__file__), "daqp_update_ldp"):
        raise ImportError("this build of daqp does not export its C functions")
    return library


class Daqp:
    """DAQP's workspace for one view of a QP record, allocated once for the largest problem."""

    def __init__(self, qp: Record, variables: int) -> None:
        library, problem = _library(), qp["problem"]
        for name in ("H", "f", "A", "upper", "lower", "sense"):
            problem[name] = qp[name].ctypes.data
        qp["result"]["x"], qp["result"]["lam"] = qp["x"].ctypes.data, qp["multipliers"].ctypes.data
        problem["n"], problem["ms"], problem["m"] = variables, variables, variables + MAX_ROWS
        qp["H"][: variables**2], qp["lower"], qp["upper"] = np.eye(variables).ravel(), -1, 1
        workspace = ctypes.create_string_buffer(WORKSPACE_BYTES)
        if library.setup_daqp(ctypes.c_void_p(problem.ctypes.data), workspace, None) < 0:
            raise RuntimeError("DAQP refused its workspace; install the version that Keyhole asks for")
        weakref.finalize(self, _free, workspace).atexit = False
        update, solve = (ctypes.cast(f, ctypes.c_void_p).value for f in (library.daqp_update_ldp, library.daqp_solve))
        qp["addresses"] = update, solve, ctypes.addressof(workspace), problem.ctypes.data, qp["result"].ctypes.data


def _free(workspace: Any) -> None:
    _library().free_daqp_workspace(workspace)
    _library().free_daqp_ldp(workspace)


@intrinsic
def _call(context: Any, function: Any, first: Any, second: Any, third: Any) -> Any:
    """Call C with three integers or addresses. On 64-bit machines a function may ignore the last."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [ir.IntType(64)] * 3)
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return numba.int32(*[numba.int64] * 4), generate


@inner
def solve_with_daqp(core: Record) -> None:
    qp = core.qp
    update, solve, workspace = qp.addresses[0], qp.addresses[1], qp.addresses[2]
    qp.problem.m, qp.solved = core.variables + qp.rows, False
    # DAQP skips a row that holds NaN, and would call the rest optimal.
    total = 0.0
    for i in range(qp.rows * core.variables):
        total += qp.A[i]
    for i in range(qp.problem.m):
        total += qp.lower[i] + qp.upper[i]
    if math.isfinite(total) and _call(update, UPDATE_EVERYTHING, workspace, qp.addresses[3]) >= 0:
        _call(solve, qp.addresses[4], workspace, 0)
        qp.solved = qp.result.flag > 0


def other_solver(name: str) -> Callable[[Record, int], None]:
    """A function that solves a view of a QP record, with `n` variables, through qpsolvers."""
    try:
        import qpsolvers
        from scipy.sparse import csc_matrix
    except ImportError:
        raise InputError(f"solver: {name} needs the `solvers` extra: pip install '.[solvers]'") from None
    if name not in qpsolvers.available_solvers:
        raise InputError(f"solver: {unknown('or uninstalled solver', name, qpsolvers.available_solvers)}")
    matrix = csc_matrix if name in qpsolvers.sparse_solvers else np.asarray

    def solve(qp: Record, n: int) -> None:
        count = n + int(qp["rows"])
        rows = np.vstack([np.eye(n), qp["A"][: (count - n) * n].reshape(-1, n)])
        lower, upper = qp["lower"][:count], qp["upper"][:count]
        # First-order solvers stall on this Hessian's range of scales, so solve for y = L'x, where H = LL'.
        to_x = np.linalg.inv(np.linalg.cholesky(qp["H"][: n * n].reshape(n, n))).T
        lengths = np.maximum(np.linalg.norm(rows @ to_x, axis=1), 1e-9)
        rows = rows @ to_x / lengths[:, None]
        equal = lower == upper
        above = ~equal & (upper < UNBOUNDED)
        with warnings.catch_warnings(action="ignore"):
            y = qpsolvers.solve_qp(
                matrix(np.eye(n)),
                qp["f"][:n] @ to_x,
                matrix(np.vstack([rows[above], -rows[~equal]])),
                np.concatenate([(upper / lengths)[above], -(lower / lengths)[~equal]]),
                matrix(rows[equal]) if equal.any() else None,
                (lower / lengths)[equal] if equal.any() else None,
                solver=name,
                **_OPTIONS.get(name, {}),
            )
        qp["solved"] = y is not None
        qp["x"][:n] = 0 if y is None else to_x @ y

    return solve
