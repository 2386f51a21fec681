import xml.etree.ElementTree as ET

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rig
from keyhole import Cell, InputError, folders
from keyhole.arms.mujoco_arm import MujocoArm
from keyhole.geometry import poses
from keyhole.robots import description, urdf
from keyhole.robots.robot import Robot

TABLES = {"fr3": "fr3_flange", "panda": "panda_flange", "psm_classic": "psm_classic_400006", "psm_si": "psm_si_420006"}


def random_joints(robot, count=20):
    return np.random.default_rng(1).uniform(robot.chain.lower, robot.chain.upper, (count, len(robot.chain.names)))


@pytest.mark.parametrize("name", TABLES)
def test_flange_matches_the_reference_table(data, name):
    table = np.loadtxt(data / "robots" / f"{TABLES[name]}.csv", delimiter=",", skiprows=1)
    flange = Robot(name).flange_pose(table[:, :-7])
    assert np.abs(flange[:, :3, 3] - table[:, -7:-4]).max() < 1e-9
    assert np.abs(flange[:, :3, :3] - Rotation.from_quat(table[:, -4:]).as_matrix()).max() < 1e-9


def test_psm_matches_the_published_check_value_and_keeps_its_remote_centre():
    robot = Robot("psm_classic")
    assert robot.flange_pose([0, 0, 0.12, 0, 0, 0])[:3, 3] == pytest.approx([0, 0, -0.1135], abs=1e-12)
    assert robot.tip_pose([0, 0, 0.12, 0, 0, 0])[:3, 3] == pytest.approx([0, 0, -0.1237], abs=1e-12)
    a, b = robot.ends(robot.shaft, random_joints(robot, 75))
    assert np.linalg.norm(np.cross(a, b - a), axis=1).max() < 1e-12


@pytest.mark.parametrize("name", TABLES)
def test_jacobian_matches_finite_differences(name):
    robot = Robot(name, base=poses.pose([0.1, -0.2, 0.3], [0.3, -0.2, 1]))
    for q in random_joints(robot, 5):
        steps = 1e-6 * np.eye(len(q))
        ahead, behind = robot.tip_pose(q + steps), robot.tip_pose(q - steps)
        spin = Rotation.from_matrix(ahead[:, :3, :3] @ behind[:, :3, :3].transpose(0, 2, 1)).as_rotvec()
        expected = np.hstack([ahead[:, :3, 3] - behind[:, :3, 3], spin]).T / 2e-6
        assert robot.chain.jacobian(urdf.TIP_LINK, q) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("name", TABLES)
def test_mujoco_and_tf_place_the_tip_where_the_chain_does(name):
    tool = {} if name.startswith("psm") else {"tool": "grasper"}
    base = {"rpy": [0.1, 0, 0.4]}
    arm = rig.cell(rig.arm(robot=name, base=base, start={"tip": [0.52, 0.01, 0.09]}, **tool)).arms["a"]
    plant = MujocoArm(arm, 0.002)
    mujoco.mj_kinematics(plant.model, plant.data)
    assert plant.data.body(urdf.TIP_LINK).xpos == pytest.approx([0.52, 0.01, 0.09], abs=1e-9)
    edges = {child: (parent, pose) for q in (None, arm.start) for parent, child, pose in description.transforms(arm, q)}
    frame, placed = "a_tip_link", np.eye(4)
    while frame != "world":
        frame, pose = edges[frame]
        placed = pose @ placed
    assert placed == pytest.approx(arm.robot.tip_pose(arm.start), abs=1e-12)
    assert {link.get("name") for link in ET.fromstring(description.cell_urdf([arm])).iter("link")} == {"world", *edges}


def test_mujoco_arm_has_the_reference_dynamics(data):
    arm = rig.cell(rig.arm(tool={"mass": 1e-6})).arms["a"]
    ours, reference = MujocoArm(arm, 0.002), mujoco.MjModel.from_xml_path(str(data / "robots/fr3_meshfree.xml"))
    state = mujoco.MjData(reference)
    state.qpos[:] = arm.start
    columns = np.zeros((2, 7, 7))
    for (model, values), matrix in zip(((ours.model, ours.data), (reference, state)), columns, strict=True):
        mujoco.mj_forward(model, values)
        for column, unit in zip(matrix, np.eye(7), strict=True):
            mujoco.mj_mulM(model, values, column, unit)
    assert columns[0] == pytest.approx(columns[1], abs=1e-4)
    for field in ("dof_frictionloss", "dof_damping", "jnt_actfrcrange", "jnt_range"):
        assert getattr(ours.model, field) == pytest.approx(getattr(reference, field))
    assert ours.model.actuator_gainprm[:, 0].max() <= 3000


def test_mujoco_arm_gets_its_command_one_cycle_late():
    arm = rig.cell().arms["a"]
    plant = MujocoArm(arm, 0.002)
    plant.step(arm.start + 0.001)
    assert plant.position == pytest.approx(arm.start, abs=1e-9)
    plant.step(arm.start + 0.001)
    assert (plant.position > arm.start + 1e-6).any()


def test_quaternions_agree_with_scipy():
    for rotation in [*Rotation.random(50, rng=0), *Rotation.from_rotvec(np.pi * np.eye(3))]:
        matrix = poses.pose_from_quaternion((0, 0, 0), rotation.as_quat())
        assert matrix[:3, :3] == pytest.approx(rotation.as_matrix())
        assert abs(np.dot(poses.quaternion(matrix), rotation.as_quat())) == pytest.approx(1)
        assert poses.turned(poses.rotation_vector(matrix)) == pytest.approx(matrix)
    assert poses.pose(rpy=(0.1, 0.2, 0.3))[:3, :3] == pytest.approx(
        Rotation.from_euler("xyz", (0.1, 0.2, 0.3)).as_matrix()
    )


def test_a_users_six_joint_arm_is_guarded_by_configuration_alone(tmp_path):
    text = (
        folders.shipped("urdf/fr3.urdf")
        .read_text()
        .replace('"fr3_joint7" type="revolute"', '"fr3_joint7" type="fixed"')
    )
    (tmp_path / "six.urdf").write_text(text)
    raw = {"arms": {"a": rig.arm(robot="six.urdf")}, "anatomy": {"ball": rig.sphere()}}
    run = rig.Rig(Cell.from_dict(raw, tmp_path)).go(rig.dragged, 3)
    assert run.q.shape[1] == 6
    assert run.clearance("ball").min() == pytest.approx(0.004, abs=5e-5)
    assert run.port_error() < 5e-5


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</robot>", "", "not valid XML"),
        ('xyz="0 0 0.333"', 'xyz="0 nan 0.333"', "fr3_joint1.*finite"),
        ('<parent link="fr3_link2"/>', '<parent link="nowhere"/>', "not connected"),
        ('upper="2.7437" velocity="2.62"', 'upper="2.7437"', "velocity> is missing"),
        ('type="revolute"', 'type="planar"', "must be fixed"),
    ],
)
def test_a_bad_urdf_is_refused_with_its_cause(tmp_path, old, new, cause):
    (tmp_path / "bad.urdf").write_text(folders.shipped("urdf/fr3.urdf").read_text().replace(old, new))
    with pytest.raises(InputError, match=f"bad.urdf.*{cause}"):
        Cell.from_dict({"arms": {"a": rig.arm(robot="bad.urdf")}}, tmp_path)
