"""Real graphs in processes of their own, and a client that talks to them as a user's node would."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict

import numpy as np
import psutil
import pytest

from keyhole.loop import isolation
from keyhole.spec.reading import yaml_text

rclpy = pytest.importorskip("rclpy", reason="needs ROS 2; ./run test sets it up")

from crtk_msgs.msg import StringStamped  # noqa: E402
from geometry_msgs.msg import PointStamped  # noqa: E402
from keyhole_msgs.msg import GuardStatus  # noqa: E402
from rclpy.executors import SingleThreadedExecutor  # noqa: E402
from rclpy.qos import DurabilityPolicy, QoSProfile  # noqa: E402

PATIENCE_S = 150  # only ever waited out by a test that fails. A graph may first have to compile
SOAK_S = float(os.environ.get("KEYHOLE_SOAK_S", "8"))
LATCHED = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def write_cell(folder, raw):
    folder.mkdir(exist_ok=True)
    (folder / "cell.yaml").write_text(yaml_text(json.loads(json.dumps(raw))))
    return folder / "cell.yaml"


def write_script(folder, rows, arm="a"):
    (folder / "moves.csv").write_text("t,arm,x,y,z\n" + "".join(f"{t},{arm},{x},{y},{z}\n" for t, x, y, z in rows))
    return folder / "moves.csv"


def hostile_script(folder, port, arm="a"):
    """Drags and jumps under a port, most of them deep, for `SOAK_S`."""
    random, rows, t_s = np.random.default_rng(0), [], 0.0
    while t_s < SOAK_S:
        t_s += random.uniform(0.3, 2)
        rows += [(t_s, *rows[-1][1:])] if rows and random.random() < 0.5 else []
        rows.append((t_s + 1e-3, *(port + random.uniform([-0.06, -0.06, -0.16], [0.06, 0.06, -0.04]))))
    return write_script(folder, rows, arm)


class Client:
    def __init__(self, domain):
        self.domain, self.context = domain, rclpy.Context()
        self.environment = isolation.isolated_environment(domain)
        os.environ.update({key: value for key, value in self.environment.items() if key != "ROS_DOMAIN_ID"})
        rclpy.init(context=self.context, domain_id=domain, args=[])
        self.node = rclpy.create_node("test_client", context=self.context)
        self.executor = SingleThreadedExecutor(context=self.context)
        self.executor.add_node(self.node)
        self.heard, self.publishers, self.streams = defaultdict(list), {}, {}
        self.node.create_timer(0.01, lambda: [publisher.publish(make()) for publisher, make in self.streams.values()])

    def watch(self, kind, topic, qos=100):
        self.node.create_subscription(kind, topic, self.heard[topic].append, qos)
        return self.heard[topic]

    def until(self, condition, what=""):
        deadline = time.monotonic() + PATIENCE_S
        while not (result := condition()):
            last = {topic: messages[-1] for topic, messages in self.heard.items() if messages and "status" in topic}
            assert time.monotonic() < deadline, (
                f"never happened: {what} {[(m.state, m.mode, m.reason) for m in last.values()]}"
            )
            self.executor.spin_once(timeout_sec=0.02)
        return result

    def publisher(self, kind, topic, name=None):
        if (name or topic) not in self.publishers:
            self.publishers[name or topic] = publisher = self.node.create_publisher(kind, topic, 10)
            self.until(publisher.get_subscription_count, f"a subscriber to {topic}")
            self.pause(0.1)  # for the other side to learn of it too
        return self.publishers[name or topic]

    def pause(self, seconds):
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end)

    def send(self, topic, message):
        self.publisher(type(message), topic).publish(message)

    def stream(self, topic, make, name=None):
        self.streams[name or topic] = self.publisher(type(make()), topic, name), make

    def command(self, arm, word):
        self.send(f"/{arm}/guarded/state_command", StringStamped(string=word))

    def aim(self, arm, tip, name=None):
        message = PointStamped()
        message.point.x, message.point.y, message.point.z = map(float, tip)
        self.stream(f"/{arm}/guarded/servo_tip", lambda: message, name)

    def status(self, arm, condition=lambda status: True, **fields):
        """The next status that has these fields. `reason` need only be part of its reason."""
        topic = f"/{arm}/guarded/status"
        heard = self.heard[topic] if topic in self.heard else self.watch(GuardStatus, topic)
        heard.clear()

        def matches(status):
            same = (
                value in status.reason if key == "reason" else getattr(status, key) == value
                for key, value in fields.items()
            )
            return status.joints and all(same) and condition(status)

        return self.until(lambda: heard and matches(heard[-1]) and heard[-1], f"a status with {fields}")

    def close(self):
        self.executor.shutdown()
        self.node.destroy_node()
        rclpy.try_shutdown(context=self.context)


class Graph(Client):
    """`keyhole ARGUMENTS`, in a private domain on loopback."""

    def __init__(self, folder, *arguments):
        super().__init__(free_domain())
        self.out = folder / "out"
        command = [
            sys.executable,
            "-m",
            "keyhole",
            *map(str, arguments),
            "--out",
            str(self.out),
            "--json",
            "--domain",
            str(self.domain),
        ]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=self.environment)
        self.children = []

    def nodes(self):
        self.children = psutil.Process(self.process.pid).children(recursive=True)
        named = {}
        for child in self.children:
            with contextlib.suppress(psutil.NoSuchProcess):
                named[child.name().removeprefix("kh_")] = child
        return named

    def soak(self):
        """Wait for a long script without listening."""
        self.executor.remove_node(self.node)
        self.node.destroy_node()
        self.process.wait(SOAK_S + 200)
        print(score := self.finish())
        return score

    def finish(self, interrupt=False):
        """The score, once every process has gone."""
        if interrupt:
            self.nodes()
            self.process.send_signal(signal.SIGINT)
        self.until(lambda: self.process.poll() is not None, "the end of the command")
        score = json.loads(self.process.stdout.read())
        assert self.process.returncode == (0 if score["passed"] else 1)
        assert not psutil.wait_procs(self.children, timeout=1)[1]
        return score

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            for process in (*self.nodes().values(), self.process):
                process.kill()
        self.process.wait()
        self.process.stdout.close()
        self.close()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def free_domain():
    domain = isolation.claim_domain()
    isolation._claims.pop().close()
    return domain
