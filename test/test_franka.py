"""The Franka's driver against a stand-in that judges commands as the robot does. test_franka_sim.py has the peer."""

import select
import socket
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import rig
from keyhole.arms import franka, franka_loop
from keyhole.arms.mujoco_arm import MujocoArm
from keyhole.episodes import exact
from rig import Rig, arm, sphere

ACCELERATIONS = {"panda": np.array([15, 7.5, 10, 12.5, 15, 20, 20]), "fr3": np.full(7, 10)}  # jerk: 500 times these


def plans(seconds):
    run = Rig(rig.cell(arm(backend="mujoco", limits={"joint_acceleration": 2}), anatomy={"ball": sphere()}))
    return run, [run.go(rig.dragged(k / 500), 0.002).guard.stop_plan() for k in range(round(seconds * 500))]


class FakeFranka:
    """It integrates the velocities for its joints' servo, and guesses at constant acceleration when it has none.

    A state in `missed` is never seen, and the answer to one in `late` is dropped. Without a `plant` it follows exactly.
    """

    def __init__(self, q, missed=(), late=(), plant=None):
        self.dq, self.q_d, self.log = [np.zeros(7)] * 2, np.array(q), [np.array(q)]
        self.missed, self.late, self.plant, self.calls, self.mode = set(missed), set(late), plant, {}, "kIdle"

    def __getattr__(self, name):
        return lambda *arguments: self.calls.__setitem__(name, arguments)

    def read_once(self):
        before, dq = self.dq[-2:]
        lists = {"q": self.log[-1], "dq": dq, "dq_d": dq, "ddq_d": (dq - before) * 1e3}
        return SimpleNamespace(
            **{name: values.astype(np.float32).tolist() for name, values in lists.items()},
            robot_mode=SimpleNamespace(name=self.mode),
            control_command_success_rate=1.0,
        )

    def _cycle(self, dq=None):
        self.dq.append(2 * self.dq[-1] - self.dq[-2] if dq is None else np.array(dq))
        self.q_d, self.period_s = self.q_d + 0.001 * self.dq[-1], self.period_s + 0.001
        if self.plant:
            self.plant.step(self.q_d)
        self.log.append(self.plant.position if self.plant else self.q_d)

    def start_joint_velocity_control(self, _):
        self.period_s = 0.0
        return self

    def readOnce(self):
        period_s, self.period_s = self.period_s, 0.0
        return self.read_once(), SimpleNamespace(to_sec=lambda: period_s)

    def writeOnce(self, command):
        self._cycle(None if len(self.log) in self.late else command.dq)
        while len(self.log) in self.missed and not command.motion_finished:
            self._cycle()

    def control_joint_velocity(self, callback, **_):
        self.period_s, finished = 0.0, False
        while not finished:
            self.writeOnce(command := callback(*self.readOnce()))
            finished = command.motion_finished

    def assert_at_rest_with_no_reflex(self, robot):
        assert np.abs(self.dq[-1]).max() < 1e-5
        assert (np.abs(np.diff(self.dq, 1, axis=0)) * 1e3 < ACCELERATIONS[robot]).all()
        assert (np.abs(np.diff(self.dq, 2, axis=0)) * 1e6 < 500 * ACCELERATIONS[robot]).all()


def franka_cell(robot="fr3", **more):
    return rig.cell(arm(robot=robot, backend="franka", address="192.0.2.1", tool={"mass": 0.4}), **more)


@pytest.fixture
def connect(monkeypatch):
    def to(fake, exchange, robot="panda"):
        library = SimpleNamespace(
            Robot=lambda *_: fake,
            RealtimeConfig=SimpleNamespace(kIgnore=1),
            ControllerMode=SimpleNamespace(JointImpedance=0),
            JointVelocities=lambda dq: SimpleNamespace(dq=dq),
        )
        monkeypatch.setitem(sys.modules, franka.BINDINGS[robot], library)
        return franka.Franka(franka_cell(robot).arms["a"], 0.002, exchange)

    return to


@pytest.mark.parametrize(("cut_s", "robot"), [(0.4, "panda"), (0.7, "fr3"), (1.5, "panda"), (1.1, "fr3")])
def test_when_commands_stop_a_franka_brakes_on_the_guarded_path_within_its_limits(connect, cut_s, robot):
    run, commands = plans(cut_s)
    random, sent = np.random.default_rng(0), []
    missed, late = [*random.integers(10, 2000, 60), *range(300, 310)], random.integers(10, 2000, 200)
    fake = FakeFranka(run.cell.start + 1e-5, missed, late)

    def exchange(_):  # commands come in bursts, up to 16 ms late
        while len(sent) < min(len(commands), len(fake.log) // 16 * 8 + 1):
            sent.append(driver.push(commands[len(sent)]))

    driver = connect(fake, exchange, robot)
    driver.spin()
    fake.assert_at_rest_with_no_reflex(robot)
    q = np.array(fake.log)
    assert "fell silent" in driver.fault
    assert exact.port_errors_m(run.arm, q[200:]).max() < 0.00003
    assert exact.clearances_m(run.arm, q, run.cell.anatomy["ball"].wall(run.arm)).min() > 0.0041


def tour(connect, plant, corners):
    """The guard, the driver and a plant in one loop. It must keep port and margin; returns the tips."""
    cell, steps = franka_cell(anatomy={"ball": sphere()}), []
    fake, guard, one = FakeFranka(rig.cell().start, plant=plant), Rig(cell).guard, cell.arms["a"]

    def exchange(state):
        if len(steps) < 5500:
            steps.append(guard.step(state.q, [corners[min(len(corners) - 1, len(steps) // 600)]]))
            driver.push(guard.stop_plan())

    driver = connect(fake, exchange, "fr3")
    driver.spin()
    fake.assert_at_rest_with_no_reflex("fr3")
    q = np.array(fake.log)
    assert guard.fault is driver.fault is None and exact.port_errors_m(one, q).max() < 0.0005
    assert 0.0037 < exact.clearances_m(one, q, cell.anatomy["ball"].wall(one)).min() < 0.005
    return cell.tips(q)[:, 0]


@pytest.mark.parametrize("friction_n_m", [0.2, 1.0])
def test_a_springy_arm_with_friction_keeps_its_port_and_does_not_hunt(connect, friction_n_m):
    plant = MujocoArm(rig.cell(arm(backend="mujoco", tool={"mass": 0.4})).arms["a"], 0.001)
    plant.model.dof_frictionloss[:] = friction_n_m
    tips = tour(connect, plant, [[0.53, 0.02, 0.1], [0.47, -0.02, 0.09], [0.5, 0, 0], [0.52, 0.03, 0.11]])
    assert np.abs(tips[-1] - [0.52, 0.03, 0.11]).max() < 0.0002 and np.ptp(tips[-1000:], axis=0).max() < 0.00001


@pytest.mark.parametrize("ratio", [0.7, 1.5])
def test_an_arm_that_goes_less_or_more_far_than_it_is_told_is_kept_on_the_path(connect, ratio):
    """As franka-sim's does on a busy machine, where its physics and its network lose different amounts of time."""
    start = rig.cell().start
    plant = SimpleNamespace(step=lambda q_d: setattr(plant, "position", start + ratio * (q_d - start)))
    tips = tour(connect, plant, [[0.53, 0.02, 0.03], [0.46, -0.02, 0.02], [0.5, 0, 0], [0.52, 0.03, 0.11]])
    assert np.abs(tips[-1] - [0.52, 0.03, 0.11]).max() < 0.0002


def test_a_view_that_a_late_command_has_overtaken_is_not_followed(connect):
    """franka-sim takes a late command after all, and until then shows an older one."""
    run, commands = plans(0.4)
    fake, unsent = FakeFranka(run.cell.start), iter(commands)
    read_once = fake.read_once

    def sometimes_old():
        state = read_once()
        if len(fake.log) % 10 == 9:
            state.dq_d = fake.dq[-8].tolist()
        return state

    fake.read_once = sometimes_old
    driver = connect(fake, lambda _: (command := next(unsent, None)) and driver.push(command), "fr3")
    driver.spin()
    fake.assert_at_rest_with_no_reflex("fr3")
    assert np.abs(np.subtract(fake.dq[7:], fake.dq[:-7])).max() > 0.005  # following it would have been a reflex


def test_a_franka_gets_its_payload_and_thresholds_and_recovers_only_on_request(connect):
    fake = FakeFranka(rig.cell().start)
    driver = connect(fake, lambda _: None)
    for mode, reason in (("kUserStopped", "emergency stop"), ("kReflex", "reflex")):
        fake.mode, driver.fault = mode, None
        driver.spin()
        assert reason in driver.fault and not fake.calls
    driver.recovering = True
    driver.spin()
    assert driver.fault is None and "automatic_error_recovery" in fake.calls
    assert fake.calls["set_load"][0] == 0.4
    assert fake.calls["set_collision_behavior"] == ([10] * 7, [10] * 7, [15] * 6, [15] * 6)
    fake.mode = "kIdle"
    driver.push(plans(0.002)[1][0]._replace(q=rig.cell().start + 0.1))
    driver.spin()
    assert "not where the arm is" in driver.fault and len(fake.log) == 1


def test_the_loop_obeys_only_after_an_enable_and_stops_on_the_path_when_its_node_dies(connect):
    run, commands = plans(0.4)
    fake, readings, unsent = FakeFranka(run.cell.start), [], iter(commands)
    node, link = map(franka_loop.Link, socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    loop, read_once, cycles = franka_loop.Loop(link, connect(fake, None)._arm, 0.002), fake.read_once, []

    def cycle():
        cycles.append(len(fake.log))
        if node.end.fileno() >= 0 and len(cycles) % 2:
            readings.extend(franka_loop.Reading(*fields) for fields in node.receive())
            if len(cycles) == 9:
                node.send("enable")
            elif command := commands[-1] if len(cycles) < 9 else next(unsent, None):
                node.send_plan(command)
            else:
                node.end.close()
        return read_once()

    fake.read_once = cycle
    with link.end:
        loop.run()
    fake.assert_at_rest_with_no_reflex("panda")
    assert cycles[9] == 1 and not readings[0].enabled and readings[-1].moving and readings[-1].success_rate == 1
    assert fake.log[-1] == pytest.approx(commands[-1].positions(0.002)[-1], abs=1e-4)  # the dead band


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
