"""What stands between the guard and a real arm, without ROS: the follower, the MTM and the modes."""

import numpy as np
import pytest

import rig
from keyhole import Cell, InputError
from keyhole.arms.follower import Follower
from keyhole.arms.simulated import simulate
from keyhole.arms.simulated_dvrk import Mtm
from keyhole.arms.trajectory import is_torn
from keyhole.episodes import exact
from keyhole.geometry.poses import pose
from keyhole.loop.controller import Controller
from keyhole.loop.master import Master
from keyhole.loop.procedures import depth_m
from keyhole.loop.sources import Arbiter
from keyhole.robots.stopping import StopPlan
from keyhole.spec.cell_file import MasterSpec
from rig import PORT, Rig, arm, sphere

BALL = {"anatomy": {"ball": sphere()}}


@pytest.mark.parametrize("skew", [-0.002, 0.002])
def test_the_follower_keeps_its_lead_between_two_clocks_and_never_reverses(skew):
    first = StopPlan(np.zeros(1), np.ones(1), np.zeros(1), 1.0, 0.1)
    follower, path, sent = Follower(first, 0.002), [], 0
    for k in range(40_000):
        while sent < k / 2 * (1 + skew):
            follower.push(first._replace(q=np.array([0.002 * (sent := sent + 1)])))
        path.append(follower.advance(0.001)[0, 0])
    assert (
        not follower.starved and np.diff(path).min() >= 0 and 0.002 * sent - path[-1] == pytest.approx(0.04, abs=0.012)
    )


def test_publishers_whose_numbers_coincide_are_both_ignored():
    arbiter = Arbiter()
    assert arbiter.admits("tip", 1, 0.0)
    assert not any(arbiter.admits("tip", k // 2 + 1, 0.005 * k) for k in range(1, 100))


class Cockpit:
    """A master, a simulated MTM, and a guarded PSM, with delay in both directions."""

    def __init__(self, delay_s=0.0):
        self.run = Rig(
            rig.cell(arm(robot="psm_classic"), anatomy={"floor": {"plane": {}, "pose": {"xyz": [0, 0, 0.06]}}})
        )
        self.master, self.mtm, self.now_s = Master(MasterSpec(arm="a", scale=0.5), self.run.arm, 300), Mtm(), 0.0
        self.mtm.state, self.mtm.homed, self.mtm.absolute = "ENABLED", True, True
        self.master.enabled, self.master.gripper = True, 0.0
        self.poses, self.forces, self.hand = (
            [self.mtm.pose.copy()] * (1 + round(delay_s * 100)),
            [np.zeros(3)] * round(delay_s * 100),
            [],
        )

    def go(self, seconds):
        for _ in range(round(seconds * 100)):
            self.now_s += 0.01
            master, run = self.master, self.run
            master.joints, master.wall_force_n = np.append(run.log[-1], run.jaws[-1]), run.guard.feedback()[0].force_n
            master.joints_s = master.wall_force_s = self.now_s
            self.poses.append(self.mtm.pose.copy())
            self.output = output = master.step(self.now_s, self.poses.pop(0))
            self.forces.append(output.force_n)
            self.mtm.servo_force(self.forces.pop(0))
            self.mtm.lock(output.lock)
            run.go(None if output.target is None else output.target[:3, 3], 0.01, jaws=[output.jaw])
            for _ in range(5):
                self.mtm.step(0.002)
            self.hand.append(self.mtm.pose[2, 3])
        return self


def test_an_mtm_engages_only_when_aligned_and_nothing_jumps():
    cockpit = Cockpit()
    cockpit.master.present, cockpit.master.gripper = True, 1.0
    assert cockpit.go(0.1).output.target is None
    while cockpit.go(0.01).output.target is None:
        assert cockpit.now_s < 2
    assert cockpit.output.target == pytest.approx(cockpit.run.arm.robot.tip_pose(cockpit.run.arm.start), abs=1e-6)
    cockpit.go(3.5)
    jaws = np.array(cockpit.run.jaws)[:, 0]
    assert np.diff(jaws).max() * 500 < 0.7 and jaws[-1] == pytest.approx(1.39626 / np.radians(60), abs=0.01)
    cockpit.mtm.hand[0, 3] += 0.02
    assert cockpit.go(3).run.tips[-1] == pytest.approx([0.51, 0, 0.1], abs=1e-4)
    cockpit.master.clutched = True
    cockpit.mtm.hand[0, 3] -= 0.05
    cockpit.go(6).master.clutched = False
    assert cockpit.go(1).run.tips[-1] == pytest.approx([0.51, 0, 0.1], abs=1e-4) and cockpit.output.target is not None


@pytest.mark.parametrize("depth_m", [0.008, 0.1])
def test_the_walls_force_is_clamped_and_stable_with_30_ms_of_delay_each_way(depth_m):
    cockpit = Cockpit(delay_s=0.03)
    cockpit.master.present = True
    cockpit.go(1.5).mtm.hand[2, 3] -= 0.068 + depth_m
    sizes = [np.linalg.norm(cockpit.go(0.01).output.force_n) for _ in range(1000)]
    assert max(sizes) <= 2.0 and sizes[-1] > 0.1 and np.ptp(cockpit.hand[-100:]) < 0.0002
    assert not cockpit.master.step(cockpit.now_s + 0.01, None).force_n.any()


class Lab:
    """A controller that believes that its arm is real, on a simulated one."""

    def __init__(self, **one):
        real = (
            {"backend": "dvrk"}
            if one.get("robot", "").startswith("psm")
            else {"backend": "franka", "address": "192.0.2.1"}
        )
        simulated = Cell.from_dict({"arms": {"a": arm(**one, backend="mujoco")}})
        self.cell = Cell.from_dict({"arms": {"a": arm(**one | real | {"port": {"xyz": list(PORT)}})}, **BALL})
        self.controller, self.plant = Controller(self.cell), simulate(simulated.arms["a"], 0.002)
        self.arm, self.channel, self.log, self.now_s, self.sent = (
            self.cell.arms["a"],
            self.controller.channels["a"],
            [],
            0.0,
            0,
        )
        self.channel.state, self.channel.jaw_seen, self.command = "ENABLED", True, self.plant.position.copy()

    def go(self, seconds, command=None, tip=None, until=None):
        if command:
            self.controller.on_command("a", command)
        for _ in range(round(seconds * 500)):
            self.now_s += 0.002
            count = len(self.arm.robot.joint_names)
            self.controller.on_joints("a", self.arm.robot.joint_names, self.plant.position[:count], self.now_s)
            self.channel.jaw = float(self.plant.position[-1]) * self.arm.robot.has_jaw
            if tip is not None:
                self.channel.request.set_target(np.array(tip, float), None, self.now_s, self.now_s)
            if step := self.controller.step(self.now_s):
                self.command, self.sent = np.append(step.q, step.jaws)[: len(self.command)], self.sent + 1
            self.plant.step(self.command)
            self.log.append(self.plant.position)
            if self.channel.mode == until:
                break
        return self.controller.statuses()[0]

    @property
    def tip(self):
        return self.arm.robot.tip_pose(self.plant.position)[:3, 3]


def test_nothing_is_sent_until_an_enable_and_each_starts_from_where_the_arm_is():
    lab = Lab()
    assert "send enable" in lab.go(0.5, tip=[0.52, 0, 0.09]).reason and lab.sent == 0
    lab.go(0.01, "enable")
    assert lab.sent and lab.command == pytest.approx(lab.log[0], abs=1e-6)
    lab.go(1, tip=[0.52, 0, 0.09])
    assert lab.go(1, "disable").state == "fault"
    sent, lab.command = lab.sent, lab.log[0]  # someone moves the arm back by hand
    assert lab.go(1).state == "fault" and lab.sent == sent
    assert lab.go(0.3, "enable").state == "holding" and lab.tip == pytest.approx(rig.START, abs=2e-4)


def test_an_arm_that_is_slower_than_its_stick_stops_when_the_stick_does():
    lab, tips = Lab(limits={"joint_speed": 0.15}), []
    lab.go(0.1, "enable")
    for speed in (0.05, 0.0):
        for _ in range(50):
            lab.channel.request.set_twist(np.array([speed, 0, 0, 0, 0, 0]), lab.now_s)
            lab.go(0.02)
        tips.append(lab.tip[0])
    assert 0.503 < tips[0] < 0.51 and tips[1] - tips[0] < 0.001


def test_an_enable_that_cannot_take_effect_lapses():
    lab = Lab()
    lab.channel.state, lab.channel.error = "FAULT", "the emergency stop is pressed"
    assert "emergency stop" in lab.go(6, "enable").reason and ("a", "enable") in lab.controller.to_robots
    lab.channel.state = "ENABLED"
    lab.go(1)
    assert lab.sent == 0


def test_a_first_day_docks_works_faults_and_withdraws_straight():
    lab = Lab(port=None, start={"joints": [0.2, -0.3, 0, -1.9, 0.1, 1.75, 0.3]})
    assert lab.go(0.1).mode == "free" and "enable the arm" in lab.go(0.1, "dock").reason
    parked = lab.tip
    lab.go(0.5, "enable", tip=[0.5, 0, 0.1])
    assert lab.tip == pytest.approx(parked, abs=1e-5)
    assert lab.go(40, "dock", until="inserted").mode == "inserted"
    assert "withdraw first" in lab.go(0.01, "free").reason
    lab.go(3, tip=[0.53, 0.01, 0.03])
    assert lab.go(1, "disable").state == "fault"
    (a, b), began = lab.arm.robot.ends(lab.arm.robot.shaft, lab.plant.position), len(lab.log)
    assert lab.go(30, "withdraw", until="free").mode == "free"
    q = np.array(lab.log)
    tips = lab.arm.robot.tip_pose(q[began:])[:, :3, 3]
    assert np.linalg.norm(np.cross(tips - b, b - a), axis=1).max() / 0.42 < 0.0004
    assert depth_m(lab.arm, q[-1]) == pytest.approx(-0.02, abs=0.002)
    inside = lab.arm.robot.tip_pose(q)[:, 2, 3] < PORT[2]
    assert exact.port_errors_m(lab.arm, q[inside]).max() < 0.0005
    sent = (lab.go(1, "free"), lab.sent)[1]
    assert (lab.go(0.2), lab.sent)[1] == sent


def test_a_psm_straightens_its_wrist_before_it_enters_the_cannula():
    lab = Lab(robot="psm_classic", start={"joints": [0.2, 0.1, 0.08, 0.3, 0.8, -0.6]})
    lab.go(0.1)
    assert lab.go(40, "withdraw", until="free").mode == "free"
    q = np.array(lab.log)
    assert np.abs(q[q[:, 2] < 0.035, 4:6]).max() < 0.06 and q[-1, 2] < 0.006 and np.ptp(q[:, :2], axis=0).max() < 0.003
    assert lab.go(20, "dock", until="inserted").mode == "inserted"


def test_a_joint_state_that_mixes_two_instants_is_told_from_a_late_one():
    velocity = np.array([-0.04, -0.47, 0, -0.61, -0.05, 0.53, 0])
    assert not any(is_torn(velocity * span_s, velocity) for span_s in (0, 0.002, 0.006))
    assert is_torn(velocity * np.repeat([0.002, 0.004], [4, 3]), velocity)


def test_a_follower_on_a_slow_clock_does_not_fall_behind():
    def plan(k):
        return StopPlan(np.array([0.0002 * k]), np.array([0.1]), np.zeros(1), 1.0, 0.1)

    follower = Follower(plan(0), 0.002)
    for k in range(1, 5000):
        follower.push(plan(k))
        position = follower.advance(0.97 * 0.002)[0, 0]
    assert (plan(k).q[0] - position) / 0.1 < 0.06 and not follower.starved


def test_the_name_of_a_tool_may_come_after_the_enable_but_a_change_stops_the_arm():
    lab = Lab(robot="psm_classic")
    lab.go(0.1, "enable")
    lab.controller.on_tool("a", "LARGE_NEEDLE_DRIVER:400006")
    assert lab.go(0.1).state == "holding" and lab.sent
    lab.controller.on_tool("a", "CADIERE_FORCEPS:400049")
    assert "was changed" in lab.go(0.1).reason


def test_a_psm_with_another_tool_is_not_enabled():
    lab = Lab(robot="psm_classic")
    lab.controller.on_tool("a", "CADIERE_FORCEPS:400049")
    assert "jaw_length" in lab.go(0.1, "enable").reason
    lab.controller.on_tool("a", "LARGE_NEEDLE_DRIVER:400006")
    lab.channel.reported_flange = (
        np.linalg.inv(lab.arm.base) @ lab.arm.robot.flange_pose(lab.plant.position) @ pose([0.003, 0, 0])
    )[:3, 3]
    assert "3.0 mm from where the model has it" in lab.go(0.1).reason and lab.sent == 0
    longer = rig.cell(arm(robot="psm_classic", tool={"jaw_length": 0.02})).arms["a"].robot
    assert np.linalg.norm((longer.tip_pose(longer.home) - longer.flange_pose(longer.home))[:3, 3]) == pytest.approx(
        0.02
    )
    with pytest.raises(InputError, match="drives fr3 and panda"):
        rig.cell(arm(robot="psm_si", backend="franka"))
