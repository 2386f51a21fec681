"""Tissue and the simulated D405, through their topics."""

import numpy as np
import pytest
import trimesh

import rig
from graphs import Graph, write_cell

from geometry_msgs.msg import WrenchStamped  # isort: skip
from sensor_msgs.msg import Image  # isort: skip

FLOOR = [{"min": [-1, -1, -1], "max": [1, 1, 0.06]}]
CELL = {
    "rate": 250,
    "arms": {"a": rig.arm()},
    "tissue": {
        "soft": {"phantom": "caecum", "pose": {"xyz": [0.472, 0, 0.06]}, "cell_size": 0.004, "fixed": FLOOR},
        "kept": {
            "phantom": "bowel",
            "pose": {"xyz": [0.47, 0.04, 0.06]},
            "cell_size": 0.004,
            "fixed": FLOOR,
            "margin": 0.003,
        },
    },
    "cameras": {"camera": {"simulated": True, "rate": 10, "pose": {"xyz": [0.48, 0, 0.14], "rpy": [np.pi, 0, 0]}}},
}


def test_an_arm_presses_one_organ_is_kept_from_another_and_a_camera_sees_them(tmp_path):
    with Graph(tmp_path, "sim", write_cell(tmp_path, CELL), "--teleop") as graph:
        forces = graph.watch(WrenchStamped, "/a/measured_cf")
        depths = graph.watch(Image, "/camera/camera/aligned_depth_to_color/image_raw", 2)
        masks = graph.watch(Image, "/camera/camera/mask/image_raw", 2)
        graph.until(lambda: depths and masks)
        top = rig.Cell.from_dict(CELL).tissue["soft"].surface
        top_m = top.vertices[np.linalg.norm(top.vertices[:, :2] - (0.48, 0), axis=1) < 0.002, 2].max()
        assert np.frombuffer(depths[-1].data, np.uint16).reshape(480, 848)[240, 424] == pytest.approx(
            (0.14 - top_m) * 1e3, abs=1.5
        )
        assert set(np.unique(masks[-1].data)) == {0, 1, 2, 3}
        graph.aim("a", (0.5, 0.03, 0.05))
        graph.status("a", lambda status: status.clearance < 0.004, nearest="kept")
        graph.streams.clear()
        graph.aim("a", (0.5, 0, 0.074))
        graph.until(lambda: forces and forces[-1].wrench.force.z > 0.05)
        score = graph.finish(interrupt=True)
    assert score["failures"] == [] and 0.0027 < score["arms"]["a"]["anatomy"]["kept"]["min_clearance"] < 0.004
    assert trimesh.load(graph.out / "tissue/soft.ply", process=False).is_watertight


def test_tissue_alone_is_simulated_for_its_duration(tmp_path):
    cell = {"tissue": {"drop": {"phantom": "gallbladder", "cell_size": 0.005}}}
    with Graph(tmp_path, "sim", write_cell(tmp_path, cell), "--duration", 0.2) as graph:
        assert graph.finish()["passed"]
    assert trimesh.load(graph.out / "tissue/drop.ply").bounds[0, 2] == pytest.approx(-9.81 * 0.2**2 / 2, rel=1e-3)
