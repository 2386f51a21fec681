"""The catheter's messages, and its scene for RViz."""

import json
from array import array
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache

import numpy as np
from keyhole_msgs.msg import CatheterCommand, CatheterState
from visualization_msgs.msg import MarkerArray

from keyhole.endovascular.carrier import DRIVE
from keyhole.endovascular.navigation import Navigation
from keyhole.geometry.poses import Floats, moved, pose, pose_from_quaternion
from keyhole.geometry.shapes import grid_mesh, unit_sphere
from keyhole.loop import catheter_topics as names
from keyhole.loop.drawing import Drawing
from keyhole.loop.topics import WORLD
from keyhole.robots import description
from keyhole.robots.arm import Arm
from keyhole.spec.cell_file import ArmSpec
from keyhole_ros import carm_topics, markers, messages

WALL_FACES = 9000
WALL, ROUTE, ROD, BEAM = (1.0, 0.45, 0.4, 0.45), (0.15, 0.85, 0.35, 0.7), (1, 1, 1, 1), (0.95, 0.8, 0.3, 0.7)


def command(time_ns: int, velocities: Floats) -> CatheterCommand:
    message = messages.stamped(CatheterCommand(), time_ns)
    message.insertion_velocity, message.rotation_rate, message.bend_rate = map(float, velocities[:3])
    message.orbit_rate, message.tilt_rate = map(float, velocities[3:5])
    messages.set_xyz(message.table_velocity, velocities[5:])
    return message


def velocities(message: CatheterCommand) -> Floats:
    rates = (message.rotation_rate, message.bend_rate, message.orbit_rate, message.tilt_rate)
    return np.array([message.insertion_velocity, *rates, *messages.xyz(message.table_velocity)])


def state(time_ns: int, number: int, episode: Navigation, ended: bool) -> CatheterState:
    message, carm, world = messages.stamped(CatheterState(), time_ns), episode.carm, episode.twin.world_from_patient
    message.episode, message.step, message.seed = int(number), int(episode.steps), int(episode.seed)
    message.patient, message.goal = str(episode.twin.name), str(episode.route.goal)
    message.action, message.state = episode.action, episode.state
    message.cues, message.joints = array("d", episode.cues.tolist()), array("d", episode.joints.tolist())
    message.nodes = array("f", episode.nodes.astype(np.float32).tobytes())
    messages.set_xyz(message.tip, episode.tip)
    messages.set_xyz(message.tip_direction, episode.tip_direction)
    messages.set_xyz(message.target, moved(world, episode.route.points[-1]))
    messages.set_xyz(message.isocentre, moved(world, carm.isocentre))
    message.reward, message.arrived, message.ended = float(episode.reward), bool(episode.arrived), bool(ended)
    message.penetration, message.wall_force = float(episode.penetration_m), float(episode.wall_force_n)
    message.push, message.tilt = float(episode.rod.push_n), float(carm.tilt_rad)
    message.look = json.dumps(asdict(carm.look) | {"follow": carm.following})
    message.kerma, message.dose_area_product = float(carm.dose.kerma_gy), float(carm.dose.area_product_gy_m2)
    message.fluoroscopy_time = float(carm.dose.time_s)
    return message


@cache
def carrier_arm() -> Arm:
    """At the origin: TF places its base for each patient."""
    return Arm("carrier", 0, ArmSpec(robot="panda", backend="ideal", tool=DRIVE))


def moving_frames(episode: Navigation) -> Iterator[tuple[str, str, Floats]]:
    yield WORLD, names.PATIENT_FRAME, episode.twin.world_from_patient
    tip = pose_from_quaternion(episode.nodes_in_patient[-1], episode.rod.frames[-1].tolist())
    yield names.PATIENT_FRAME, names.TIP_FRAME, tip
    yield from carm_topics.frames(episode)
    if episode.carrier:
        arm = carrier_arm()
        yield WORLD, description.prefixed(arm, arm.robot.chain.root), episode.carrier.base
        yield from description.transforms(arm, episode.joints)


def _shapes(drawings: list[Drawing]) -> MarkerArray:
    return MarkerArray(markers=[markers.drawn(number, drawing) for number, drawing in enumerate(drawings)])


def scene(episode: Navigation) -> MarkerArray:
    """The vessels, the route and its goal, and each plane's beam."""
    wall, frame, spec = episode.twin.lumen.surface.coarsened(WALL_FACES), names.PATIENT_FRAME, episode.carm.spec
    goal = grid_mesh(unit_sphere(10) * episode.spec.arrival, True).placed(pose(episode.route.points[-1]))
    corners = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]]) * spec.detector / 2
    # One line round the pyramid: corners are 0 to 3, and the source 4.
    beam = np.vstack([np.column_stack([corners, [spec.source_to_detector] * 4]), np.zeros(3)])
    beam = beam[[0, 1, 2, 3, 0, 4, 1, 2, 4, 3]]
    return _shapes(
        [
            Drawing("vessels", "", frame, wall.vertices, wall.faces, WALL),
            Drawing("route", "", frame, episode.route.points, None, ROUTE),
            Drawing("route", "", frame, goal.vertices, goal.faces, ROUTE),
            *(Drawing("beam", "", names.optical_frame(k), beam, None, BEAM) for k in range(episode.carm.planes)),
        ]
    )


def rod(episode: Navigation) -> MarkerArray:
    return _shapes([Drawing("catheter", "", names.PATIENT_FRAME, episode.nodes_in_patient, None, ROD)])
