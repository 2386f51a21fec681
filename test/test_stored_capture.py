"""What Keyhole 0.1.0 wrote must open whole for ever. The scene is a ball of 8 mm radius on a table, 0.2 m away."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from keyhole import Cell, InputError
from keyhole.capture.masks import read_mask
from keyhole.capture.recordings import open_recording
from keyhole.cli.main import main
from keyhole.geometry.raster import Pinhole
from keyhole.geometry.refining import volume_m3
from keyhole.spec.script import Script
from keyhole.tissue.tissue import Tissue

STORED = Path(__file__).parent / "stored" / "capture_0.1.0"
ORGANS, VOLUME_M3 = STORED / "organs", 1.3874e-6


def test_the_recording_keeps_its_lens_times_and_pixels():
    recording = open_recording(STORED / "recording")
    assert recording.lens.pinhole == Pinhole(32, 24, 150.0, 151.0, 15.0, 12.0)
    assert (recording.lens.model, recording.lens.coefficients) == ("inverse_brown_conrady", (-0.05, 0.06, 0, 0, -0.02))
    frames = list(recording.frames())
    assert [frame.time_ns for frame in frames] == [1_800_000_000_000_000_000, 1_800_000_000_033_333_333]
    for colour, depth_m, _ in map(recording.read, frames):
        assert (colour[12, 15].tolist(), colour[0, 0].tolist()) == ([170, 60, 50], [50, 100, 140])
        assert (depth_m[12, 15], depth_m[0, 0]) == pytest.approx((0.184, 0.2))
        assert np.array_equal(read_mask(ORGANS / "ball.mask.png", (24, 32)), depth_m < 0.199)


def test_the_recording_gives_the_organ_that_it_gave(tmp_path):
    mask = f"ball:{ORGANS / 'ball.mask.png'}"
    assert main(["reconstruct", str(STORED / "recording"), "--mask", mask, "--out", str(tmp_path)]) == 0
    now, then = (json.loads((folder / "reconstruction.json").read_text()) for folder in (tmp_path, ORGANS))
    assert now["version"] == then["version"] and now["organs"]["ball"].keys() >= then["organs"]["ball"].keys()
    assert now["organs"]["ball"]["volume"] == pytest.approx(VOLUME_M3, rel=0.05)


def test_the_cells_keep_the_organ_where_it_was():
    cell, guarded = Cell.load(ORGANS / "cell.yaml"), Cell.load(ORGANS / "guarded.yaml")
    ball, wall = cell.tissue["ball"], guarded.anatomy["ball"]
    assert (len(ball.surface.faces), volume_m3(ball.surface)) == (296, pytest.approx(VOLUME_M3, rel=1e-4))
    assert ball.surface.bounds[0, 2] == pytest.approx(0, abs=1e-6) and ball.colour == (0.67, 0.24, 0.2)
    assert Tissue(cell).bodies[0].fixed.any()
    assert Script.load(cell.spec.script, ["left"]).duration_s == 1.37
    assert wall.shape.placed(wall.pose).bounds[1, 2] == pytest.approx(0.016, abs=0.0003) and wall.spec.margin == 0.004


@pytest.mark.parametrize(
    ("name", "opened"), [("recording/camera.json", open_recording), ("organs/cell.yaml", Cell.load)]
)
def test_a_newer_version_is_refused_by_name(tmp_path, name, opened):
    file = shutil.copytree(STORED, tmp_path / "copy") / name
    file.write_text(file.read_text().replace('version": 1', 'version": 2').replace("version: 1", "version: 2"))
    with pytest.raises(InputError, match=f"{file.name}: version: .* version 1, not 2"):
        opened(file)
