"""Joint positions that put the instrument at a given place, for starting a simulation."""

import numpy as np

from keyhole.geometry.poses import Floats
from keyhole.robots import urdf
from keyhole.robots.robot import Robot

LIMIT_ROOM = 0.02  # of each joint's range
ATTEMPTS = 24


def reach(robot: Robot, tip_in_world: Floats, direction_in_world: Floats | None) -> Floats | None:
    """Joints with the tip there and pointing that way, as near to the home posture as found; else None."""
    chain = robot.chain
    room = LIMIT_ROOM * (chain.upper - chain.lower)
    lower, upper = np.minimum(chain.lower + room, robot.home), np.maximum(chain.upper - room, robot.home)
    random = np.random.default_rng(0)
    arm = np.arange(len(robot.home)) < len(robot.joint_names)
    for attempt in range(ATTEMPTS):
        q = np.clip(robot.home + arm * random.normal(0, min(attempt, 8) * 0.03 * (upper - lower)), lower, upper)
        for _ in range(80):
            pose, jacobian = robot.tip_pose(q), chain.jacobian(urdf.TIP_LINK, q)
            error, rows = tip_in_world - pose[:3, 3], jacobian[:3]
            if direction_in_world is not None:
                error = np.concatenate([error, 0.3 * (direction_in_world - pose[:3, 2])])
                rows = np.vstack([rows, 0.3 * np.cross(jacobian[3:].T, pose[:3, 2]).T])
            size = float(np.linalg.norm(error))
            if size < 1e-12:
                return q
            for _ in range(2):  # again without the joints that the first step pushes past a limit
                step = np.linalg.solve(rows.T @ rows + (0.1 * size**2 + 1e-9) * np.eye(len(q)), rows.T @ error)
                rows = rows * ~(((q <= lower) & (step < 0)) | ((q >= upper) & (step > 0)))
            q = np.clip(q + step * min(1.0, 0.4 / max(np.abs(step).max(), 1e-12)), lower, upper)
    return None
