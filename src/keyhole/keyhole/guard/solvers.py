"""The QP solvers: DAQP, called from compiled code, and any that qpsolvers offers."""

import ctypes
import warnings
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
from keyhole.guard.records import UNBOUNDED

PRIMAL_TOLERANCE = 1e-9
# At OSQP's default tolerances the shaft leaves its port.
_OPTIONS: dict[str, dict[str, Any]] = {
    "osqp": {"eps_abs": 1e-8, "eps_rel": 1e-8, "max_iter": 20_000, "polishing": True, "raise_error": False}
}


@cache
def _library() -> ctypes.CDLL:
    # Calling `daqp.solve` from Python would double the step. Its module exports the same C function.
    if not hasattr(library := ctypes.CDLL(daqp.__file__), "daqp_quadprog"):
        raise ImportError("this build of daqp does not export daqp_quadprog")
    return library


def connect_daqp(qp: Record) -> None:
    """Point DAQP's structs, in a view of one QP record, at that record's own arrays."""
    for name in ("H", "f", "A", "upper", "lower", "sense"):
        qp["problem"][name] = qp[name].ctypes.data
    qp["result"]["x"], qp["result"]["lam"] = qp["x"].ctypes.data, qp["multipliers"].ctypes.data
    _library().daqp_default_settings(ctypes.c_void_p(qp["settings"].ctypes.data))
    qp["settings"][0] = PRIMAL_TOLERANCE
    function = ctypes.cast(_library().daqp_quadprog, ctypes.c_void_p).value
    qp["addresses"] = function, *(qp[name].ctypes.data for name in ("result", "problem", "settings"))


@intrinsic
def _call(context: Any, function: Any, first: Any, second: Any, third: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 3)
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])
        return context.get_dummy_value()

    return numba.void(*[numba.int64] * 4), generate


@inner
def solve_with_daqp(core: Record) -> None:
    qp = core.qp
    qp.problem.n, qp.problem.ms, qp.problem.m = core.variables, core.variables, core.variables + qp.rows
    _call(qp.addresses[0], qp.addresses[1], qp.addresses[2], qp.addresses[3])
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
