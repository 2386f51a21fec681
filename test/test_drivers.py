"""What stands between the guard and a real arm, without ROS: the follower, the stream, the MTM and the modes."""

import select
import socket
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import rig
from keyhole import Cell, InputError
from keyhole.arms import franka, franka_loop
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


def plans(seconds):
    run, found = Rig(rig.cell(arm(backend="mujoco", limits={"joint_acceleration": 2}), **BALL)), []
    for k in range(round(seconds * 500)):
        found.append(run.go(rig.dragged(k / 500), 0.002).guard.stop_plan())
    return run, found


class FakeFranka:
    """Judges commands as a Franka does: by backward differences, with a missed cycle extrapolated."""

    def __init__(self, q, missed=()):
        self.log, self.missed, self.calls, self.mode = [np.array(q)] * 3, set(missed), {}, "kIdle"

    def __getattr__(self, name):
        return lambda *arguments: self.calls.__setitem__(name, arguments)

    def read_once(self):
        a, b, c = self.log[-3:]
        rates = {"dq_d": list((c - b) * 1e3), "ddq_d": list((c - 2 * b + a) * 1e6), "control_command_success_rate": 1.0}
        return SimpleNamespace(
            q=list(c), dq=rates["dq_d"], q_d=list(c), robot_mode=SimpleNamespace(name=self.mode), **rates
        )

    def control_joint_position(self, callback, **_):
        period_s = 0.0
        while True:
            command = callback(self.read_once(), SimpleNamespace(to_sec=lambda period_s=period_s: period_s))
            self.log.append(np.array(command.q))
            if command.motion_finished:
                return
            period_s = 0.001
            while len(self.log) in self.missed:
                self.log.append(3 * self.log[-1] - 3 * self.log[-2] + self.log[-3])
                period_s += 0.001


@pytest.fixture
def panda(monkeypatch):
    def connect(fake, exchange):
        library = SimpleNamespace(
            Robot=lambda *_: fake,
            RealtimeConfig=SimpleNamespace(kIgnore=1),
            JointPositions=lambda q: SimpleNamespace(q=q),
        )
        monkeypatch.setitem(sys.modules, "panda_py.libfranka", library)
        real = arm(robot="panda", backend="franka", address="192.0.2.1", tool={"mass": 0.4})
        return franka.Franka(rig.cell(real).arms["a"], 0.002, exchange)

    return connect


@pytest.mark.parametrize("cut_s", [0.4, 0.7, 1.5])
def test_when_commands_stop_a_franka_brakes_on_the_guarded_path_within_its_limits(panda, cut_s):
    run, commands = plans(cut_s)
    random, sent = np.random.default_rng(0), []
    fake = FakeFranka(run.cell.start + 1e-4, missed=[*random.integers(10, 2000, 60), *range(300, 310)])

    def exchange(_):  # commands come in bursts, up to 16 ms late
        while len(sent) < min(len(commands), len(fake.log) // 16 * 8 + 1):
            sent.append(driver.push(commands[len(sent)]))

    driver = panda(fake, exchange)
    driver.spin()
    q = np.array(fake.log)
    assert "fell silent" in driver.fault and (q[-1] == q[-2]).all()
    accelerations = np.array([15, 7.5, 10, 12.5, 15, 20, 20])  # the Panda's, whose limits on jerk are 500 times these
    assert (np.abs(np.diff(q, 2, axis=0)) * 1e6 < accelerations).all()
    assert (np.abs(np.diff(q, 3, axis=0)) * 1e9 < 500 * accelerations).all()
    assert exact.port_errors_m(run.arm, q[200:]).max() < 0.00003
    assert exact.clearances_m(run.arm, q, run.cell.anatomy["ball"].wall(run.arm)).min() > 0.0041


def test_a_franka_gets_its_payload_and_thresholds_and_recovers_only_on_request(panda):
    fake = FakeFranka(rig.cell().start)
    driver = panda(fake, lambda _: None)
    for mode, reason in (("kUserStopped", "emergency stop"), ("kReflex", "reflex")):
        fake.mode, driver.fault = mode, None
        driver.spin()
        assert reason in driver.fault and not fake.calls
    driver.recovering = True
    driver.spin()
    assert driver.fault is None and "automatic_error_recovery" in fake.calls
    assert fake.calls["set_load"][0] == 0.4 and fake.calls["set_collision_behavior"] == (
        [10] * 7,
        [10] * 7,
        [15] * 6,
        [15] * 6,
    )
    fake.mode = "kIdle"
    driver.push(plans(0.002)[1][0]._replace(q=rig.cell().start + 0.1))
    driver.spin()
    assert "not where the arm is" in driver.fault and len(fake.log) == 3


def test_the_loop_obeys_only_after_an_enable_and_stops_on_the_path_when_its_node_dies(panda):
    run, commands = plans(0.4)
    fake, readings, unsent = FakeFranka(run.cell.start), [], iter(commands)
    node, link = map(franka_loop.Link, socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    loop, read_once, cycles = franka_loop.Loop(link, panda(fake, None)._arm, 0.002), fake.read_once, []

    def cycle():
        cycles.append(len(fake.log))
        if node.end.fileno() >= 0 and len(cycles) % 2:
            readings.extend(node.receive())
            message = commands[-1] if len(cycles) < 9 else "enable" if len(cycles) == 9 else next(unsent, None)
            node.end.close() if message is None else node.send(message)
        return read_once()

    fake.read_once = cycle
    with link.end:
        loop.run()
    q = np.array(fake.log)
    assert cycles[9] == 3 and not readings[0].enabled and readings[-1].moving and readings[-1].success_rate == 1
    assert (q[-1] == q[-2]).all() and q[-1] == pytest.approx(commands[-1].positions(0.002)[-1], abs=2e-5)


@pytest.mark.parametrize(("robot", "library", "advice"), [(5, 10, "robot: panda"), (9, 10, "libfranka 0.15")])
def test_a_version_mismatch_comes_back_from_the_loop_with_what_is_needed(tmp_path, monkeypatch, robot, library, advice):
    complaint = f"libfranka: Incompatible library version (server version: {robot}, library version: {library})."
    binding = f"class RealtimeConfig:\n kIgnore = 1\ndef Robot(*_):\n raise RuntimeError({complaint!r})"
    (tmp_path / "pylibfranka.py").write_text(binding)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    link = franka_loop.start(rig.cell(arm(backend="franka", address="127.0.0.1")).arms["a"], 0.002)
    with link.end:
        link.send("enable")  # which it never reads
        (ended := select.poll()).register(link.end, select.POLLHUP)
        assert ended.poll(100_000) and advice in next(link.receive())


@pytest.mark.parametrize("skew", [-0.002, 0.002])
def test_the_follower_keeps_its_lead_between_two_clocks_and_never_reverses(skew):
    first = plans(0.002)[1][0]._replace(q=np.zeros(1), v=np.ones(1), bend=np.zeros(1))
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
    lab, tips = Lab(), []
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
