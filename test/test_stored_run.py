"""A cell file and a bag as Keyhole 0.1.0 wrote them. They must open whole for ever."""

import json
import shutil
from pathlib import Path

import pytest

from keyhole import Cell
from keyhole.cli.main import main

STORED = Path(__file__).parent / "stored/run_0.1.0"


def test_a_stored_cell_means_what_it_meant():
    cell, beside_the_bag = Cell.load(STORED / "cell.yaml"), Cell.load(STORED / "bag/cell.yaml")
    assert cell.as_dict() == beside_the_bag.as_dict() and cell.rate == 100 and cell.margin_m("ball") == 0.005
    assert cell.tips(cell.start)[0] == pytest.approx([0.5, 0, 0.09]) and "upright" in cell.active("strict")


@pytest.mark.parametrize(("command", "within_m"), [("score", 1e-9), ("replay", 1e-4)])
def test_a_stored_bag_scores_as_it_did_and_replays(tmp_path, capsys, command, within_m):
    assert main([command, str(STORED), "--out", str(tmp_path), "--json"]) == 0
    arm = json.loads(capsys.readouterr().out)["arms"]["left"]
    assert arm["min_clearance"] == pytest.approx(0.005002430, abs=within_m) and arm["interventions"] == 1
    assert arm["path_length"] == pytest.approx(0.012502166, abs=within_m)


def test_a_bag_of_a_later_version_is_refused_by_name(tmp_path, capsys):
    mcap = shutil.copytree(STORED / "bag", tmp_path / "bag") / "bag_0.mcap"
    mcap.write_bytes(mcap.read_bytes().replace(b"version\x01\x00\x00\x001", b"version\x01\x00\x00\x002"))
    assert main(["score", str(tmp_path)]) == 2 and "version 1 only" in capsys.readouterr().err
