"""A cell, laid out in the guard's records."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyhole.cell import Cell
from keyhole.compiled import Record
from keyhole.fixtures import port
from keyhole.fixtures.rules import Apart, Cone, Guide, Rule, Shape, Wall
from keyhole.geometry.field import Field
from keyhole.geometry.poses import Floats, moved, z_along
from keyhole.geometry.shapes import Capsule, Mesh, Plane
from keyhole.guard import records
from keyhole.guard.lag import MAX_LAG_S
from keyhole.guard.solvers import Daqp
from keyhole.robots import urdf
from keyhole.robots.arm import Arm
from keyhole.robots.kinematics import new_poses

FRICTION_ERROR_M = 0.00008  # of a port's tolerance; most of the rest is the budget for accelerating
PLANE_RADIUS_M = 2.0
WHOLE, BASE, END = (0.0, 1.0), (0.0, 0.0), (1.0, 1.0)


def view(array: NDArray[Any], index: int = 0) -> Record:
    """One record of an array, whose fields are arrays that write through to it."""
    return array[index, ...]


class Layout:
    """Owns every array that the records point to."""

    def __init__(self, cell: Cell) -> None:
        self.cell, self.arms = cell, list(cell.arms.values())
        self._cores = np.zeros(1, records.CORE)
        self.core, self.address = view(self._cores), self._cores.ctypes.data
        self.core["dt"] = cell.period_s
        self.core["trail_stride"] = stride = math.ceil(MAX_LAG_S * cell.rate / (records.TRAIL - 2))
        self.core["trail_count"] = 1 + math.ceil(MAX_LAG_S * cell.rate / stride)
        self.core["poses"] = self.core["other_poses"] = new_poses(records.FRAMES)
        self._first_body: list[int] = []
        self._tip_body: list[int] = []
        for arm in self.arms:
            self._add_arm(arm)
        self._daqp = Daqp(self.core["qp"], int(self.core["variables"]))
        # Wall 0 is the world's own frame, for pairs of bodies.
        self._walls, self._pairs = [_wall(Plane(np.zeros(3), np.zeros(3)), np.eye(4))], list[Record]()
        self.wall_names, self.pair_names = [""], list[str]()
        self.guides: dict[str, list[tuple[Guide, NDArray[Any]]]] = {}
        for name, rules in cell.rules.items():
            for rule in rules:
                self._add_rule(name, rule)
        self.walls, self.pairs = np.array(self._walls, records.WALL), np.array(self._pairs, records.PAIR)
        self.core["walls"], self.core["wall_count"] = self.walls.ctypes.data, len(self.walls)
        self.core["pairs"], self.core["pair_count"] = self.pairs.ctypes.data, len(self.pairs)
        self.core["moving_walls"] = self.walls["moving"].any()

    def _add_arm(self, arm: Arm) -> None:
        core, robot, chain = self.core, arm.robot, arm.robot.chain
        before = core["arms"][: arm.index]
        first, shift = int(core["variables"]), int(before["end_frame"].max(initial=1)) - 1
        frames = core["frames"][shift + 1 : shift + len(chain.frames)]
        frames[:] = chain.frames[1:]
        frames["parent"] += np.uint32(shift) * (frames["parent"] > 0)
        frames["variable"] += first
        core["inertias"][shift + 1 : shift + len(chain.frames)] = robot.inertias[1:]
        _limit_joints(core["joints"][first : first + len(chain.names)], arm, self.cell.period_s)
        core["variables"], core["arm_count"] = first + len(chain.names), arm.index + 1

        def add_body(frame: int, a: Floats, b: Floats) -> int:
            body = view(core["bodies"], int(core["body_count"]))
            body["arm"], body["frame"], body["ends"] = arm.index, frame and frame + shift, (a, b)
            core["body_count"] += 1
            return int(core["body_count"]) - 1

        indices = [add_body(body.frame, body.capsule.a, body.capsule.b) for body in robot.bodies]
        tip, shaft = chain.links[urdf.TIP_LINK], robot.shaft.capsule
        tip_point = tip.in_frame[:3, 3]
        self._first_body.append(indices[0])
        self._tip_body.append(
            add_body(tip.frame, tip_point, tip_point) if robot.has_jaw else indices[robot.shaft_index]
        )
        fields = {
            "first": first,
            "end": first + len(chain.names),
            "joints": len(robot.joint_names),
            "first_output": before["joints"].sum(),
            "first_frame": shift + 1,
            "end_frame": shift + len(chain.frames),
            "shaft": indices[robot.shaft_index],
            "tip_frame": tip.frame + shift,
            "tip_in_frame": tip_point,
            "tip_axes_in_frame": tip.in_frame[:3, :3].T,
            "across_in_frame": z_along(shaft.b - shaft.a)[:3, :2].T,
            "tip_speed": arm.tip_speed_m_per_s,
            "settle_s": max(0.015 if arm.ideal else 0.05, 4 * self.cell.period_s),
            "reaction_s": 0.15 if arm.ideal else 0.5,
            "delay_s": 0.02 if self.cell.spec.lockstep else 0.1,
            "real": not arm.spec.simulated,
            "allowance": arm.servo.allowance_m,
            "load_rows": 0 if arm.ideal else 3,
            "port_budget": 1.0,
            "min_manipulability": robot.sheet.min_manipulability * (len(robot.joint_names) >= 6),
        }
        if arm.port is not None and not (arm.ideal or robot.sheet.remote_centre):
            tightest_m = float(port.allowed_offset_m(arm, port.max_tilt_rad(arm)))
            budget_m = arm.servo.port_share * max(tightest_m - FRICTION_ERROR_M, 3e-5)
            fields |= {"load_rows": records.LOAD_ROWS, "port_budget": budget_m}
        if arm.port is not None:
            fields |= {
                "port_axis": port.axis(arm),
                "port_tolerance": arm.port.tolerance,
                "port_share": 0.09 if arm.ideal else 0.12,
                "hole_diameter": arm.port.diameter or 0.0,
                "shaft_diameter": 2 * shaft.radius,
            }
        for key, value in fields.items():
            core["arms"][key][arm.index] = value
        self.pivot(arm, None if arm.port is None else np.array(arm.port.xyz))

    def pivot(self, arm: Arm, point: Floats | None, straight: bool = False) -> None:
        """Keep an arm's shaft on a point, or on none. `straight` keeps its direction too."""
        state, held = view(self.core["arms"], arm.index), point is not None
        state["has_port"], state["port"], state["straight"] = held, point if held else 0, straight
        state["port_rows"] = 2 * (held and not arm.robot.sheet.remote_centre)
        state["turns_freely"] = arm.robot.wristed or not held
        state["port_error"] = state["committed_port_error"] = 0

    def _add_rule(self, name: str, rule: Rule) -> None:
        arm = self.arms[rule.arm]
        first, bodies = self._first_body[rule.arm], arm.robot.bodies
        shaft = first + arm.robot.shaft_index
        if isinstance(rule, Guide):
            self.guides.setdefault(name, []).append((rule, _waypoints(rule.points)))
        elif isinstance(rule, Cone):
            sine_cosine = np.array([math.sin(rule.half_angle_rad), math.cos(rule.half_angle_rad), 0])
            wall = self._add_wall(name, _wall(Plane(rule.axis, sine_cosine), np.eye(4)))
            # The shaft's two ends each have their error, and the cone sees the difference.
            self._add_pair(name, records.CONE, shaft, WHOLE, 2 * arm.servo.allowance_m, wall=wall, other=shaft)
        elif isinstance(rule, Apart):
            other_arm = self.arms[rule.other_arm]
            mine, theirs = bodies[rule.body], other_arm.robot.bodies[rule.other_body]
            margin_m = rule.margin_m + mine.capsule.radius + theirs.capsule.radius
            margin_m += arm.servo.allowance_m + other_arm.servo.allowance_m
            spans = [(WHOLE, WHOLE)]
            if mine is arm.robot.shaft and theirs is other_arm.robot.shaft:
                # Parallel shafts have no one nearest place, so each end gets a row as well.
                spans += [(BASE, WHOLE), (END, WHOLE), (WHOLE, BASE), (WHOLE, END)]
            other = self._first_body[rule.other_arm] + rule.other_body
            for span, other_span in spans:
                self._add_pair(
                    name, records.BODY, first + rule.body, span, margin_m, other=other, other_span=other_span
                )
        elif isinstance(rule, Wall):
            parts = {
                "tip": [(self._tip_body[rule.arm], END, 0.0)],
                "shaft_end": [(shaft, END, 0.0)],
                "instrument": [(first + i, WHOLE, bodies[i].capsule.radius) for i in arm.robot.instrument_bodies],
                "links": [(first + i, WHOLE, bodies[i].capsule.radius) for i in arm.robot.link_bodies],
            }
            self._add_wall_pairs(name, rule, parts[rule.part])

    def _add_wall_pairs(self, name: str, rule: Wall, parts: list[tuple[int, tuple[float, float], float]]) -> None:
        shape, wall = rule.shape, self._add_wall(name, _wall(rule.shape, rule.pose))
        kind = {Mesh: records.MESH, Field: records.FIELD, Plane: records.PLANE, Capsule: records.CAPSULE}[type(shape)]
        margin_m = rule.margin_m + self.arms[rule.arm].servo.allowance_m
        if rule.inside and not (isinstance(shape, Capsule) and rule.part in ("tip", "shaft_end")):
            raise ValueError(f"{name}: only a tip or a shaft's end can be kept inside, and only in a capsule")
        if isinstance(shape, Capsule):
            kind = records.INSIDE if rule.inside else kind
            margin_m += -shape.radius if rule.inside else shape.radius
        for body, span, radius_m in parts:
            for part in (BASE, END) if kind == records.PLANE and span == WHOLE else (span,):
                self._add_pair(name, kind, body, part, margin_m + radius_m, wall=wall)

    def _add_wall(self, name: str, wall: Record) -> int:
        wall["moving"] = name in self.cell.tissue or bool(
            name in self.cell.anatomy and self.cell.anatomy[name].spec.moving
        )
        self._walls.append(wall)
        self.wall_names.append(name)
        return len(self._walls) - 1

    def _add_pair(
        self, name: str, kind: int, body: int, span: tuple[float, float], margin_m: float, **more: Any
    ) -> None:
        pair = np.zeros((), records.PAIR)
        solid = kind in (records.MESH, records.FIELD, records.CAPSULE)
        if solid:
            margin_m = max(margin_m, 0.0005)  # a point needs some distance from a surface to have a normal
        fields = {"kind": kind, "body": body, "span": span, "margin": margin_m, "other": -1, "solid": solid}
        fields["anatomy"] = name in self.cell.anatomy or name in self.cell.tissue
        for key, value in (fields | more).items():
            pair[key] = value
        self._pairs.append(pair)
        self.pair_names.append(name)


def _limit_joints(joints: Record, arm: Arm, dt: float) -> None:
    robot, chain, limits = arm.robot, arm.robot.chain, arm.spec.limits
    acceleration = np.minimum(robot.per_joint("acceleration"), limits.joint_acceleration or math.inf)
    jerk = np.minimum(robot.per_joint("jerk"), limits.joint_jerk or math.inf)
    if not arm.ideal:
        acceleration = np.minimum(acceleration, robot.per_joint("servo_acceleration")).clip(max=arm.servo.acceleration)
    # With these shares the stop can begin at any step, and the trim has room, within the true limits.
    joints["acceleration"] = np.minimum(0.95 * acceleration, 0.65 * jerk * dt)
    joints["acceleration_step"] = 0.92 * jerk * dt
    metres_per_rad = np.where(chain.slides, 0.1, 1.0)
    joints["speed"] = 0.9 * np.minimum(chain.speed, limits.joint_speed or math.inf)
    joints["stiffness"], joints["armature"] = arm.stiffness, robot.per_joint("armature")
    is_jaw = np.array(chain.names) == urdf.JAW
    joints["max_trim"] = ~is_jaw * np.minimum(0.003 * metres_per_rad, 0.02 * joints["speed"])
    joints["least"], joints["most"] = chain.lower + 1.5 * joints["max_trim"], chain.upper - 1.5 * joints["max_trim"]
    joints["room"] = np.where(is_jaw, 0.0, 0.016 * metres_per_rad)
    joints["max_error"] = 0.1 * metres_per_rad


def place_wall(wall: Record, shape: Shape, pose: Floats) -> None:
    to_world = pose @ shape.grid_in_shape if isinstance(shape, Field) else pose
    wall["axes"], wall["origin"] = np.linalg.inv(to_world[:3, :3]), moved(to_world, wall["centre"])


def _wall(shape: Shape, pose: Floats) -> Record:
    wall = np.zeros((), records.WALL)
    if isinstance(shape, Mesh):
        wall["nodes"], wall["triangles"] = shape.tree.addresses
        wall["centre"], wall["radius"] = shape.tree.nodes[0]["centre"], shape.tree.nodes[0]["radius"]
    elif isinstance(shape, Field):
        wall["grid"], wall["centre"] = shape.grid[0], (np.array(shape.squared.shape) - 1) * shape.spacing / 2
        wall["radius"] = np.linalg.norm(wall["centre"])
    elif isinstance(shape, Capsule):
        wall["geometry"], wall["centre"] = (shape.a, shape.b), (shape.a + shape.b) / 2
        wall["radius"] = np.linalg.norm(shape.b - shape.a) / 2
    else:
        wall["geometry"], wall["radius"] = (shape.point, shape.normal), PLANE_RADIUS_M
    place_wall(wall, shape, pose)
    return wall


def _waypoints(points: Floats) -> NDArray[Any]:
    points = np.vstack([points, points[-1]])  # a lone point becomes a segment
    waypoints = np.zeros(len(points), records.WAYPOINT)
    waypoints["point"] = points
    waypoints["length"][1:] = np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))
    return waypoints
