import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars
import pytest
import trimesh

from keyhole import Cell
from keyhole.cli.main import main
from keyhole.geometry import phantoms
from keyhole.spec.values import Section

ROOT = Path(__file__).parents[1]


@pytest.fixture
def keyhole(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([*map(str, arguments), "--json"])
        printed = capsys.readouterr()
        return status, json.loads(printed.out) if printed.out else printed.err

    return run


def test_the_default_cell_passes_and_writes_its_results(keyhole):
    status, score = keyhole("run")
    out, arm = Path(score.pop("out")), score["arms"]["left"]
    assert status == 0 and score["passed"] and score == json.loads((out / "score.json").read_text())
    assert (
        0.0037 <= arm["min_clearance"] < 0.0045 and arm["unguarded_min_clearance"] < -0.02 and arm["interventions"] == 1
    )
    trace = polars.read_csv(out / "traces/left.csv")
    assert trace.columns[:8] == ["t", *(f"q{j}" for j in range(1, 8))] and len(trace) == 13 * 500 + 1
    tips = Cell.load(ROOT / "config/sim.yaml").tips(trace[:, 1:8].to_numpy())[:, 0]
    assert np.linalg.norm(np.diff(tips, axis=0), axis=1).sum() == pytest.approx(arm["path_length"], rel=0.02)
    page = (out / "report.html").read_text()
    assert (
        "<h1>Passed</h1>" in page
        and page.count('src="data:image/png') == page.count("src=") == 5
        and "href" not in page
    )


def test_a_users_organ_is_put_under_the_port_and_its_name_stays_text(keyhole, tmp_path):
    mesh, path = phantoms.liver(2000), tmp_path / "<b>my liver.stl"
    trimesh.Trimesh(mesh.vertices * 700 + [900, -40, 1500], mesh.faces).export(path)
    status, score = keyhole("run", "--anatomy", path, "--units", "MM", "--duration", 5, "--out", "out")
    assert status == 0 and 0.0037 <= score["arms"]["left"]["min_clearance"] < 0.0046
    status, found = keyhole("check", "out/cell_as_run.yaml", "--out", "out")
    assert status == 0 and "closed" in found["found"]["anatomy organ"]
    assert "&lt;b&gt;my liver" in Path("out/report.html").read_text() and Path("out/earlier_1/score.json").exists()
    status, message = keyhole("run", "--anatomy", path)
    assert status == 2 and "my liver.stl" in message and "`units: mm`" in message


def test_a_run_that_breaks_a_margin_exits_1(keyhole):
    Path("cell.yaml").write_text(
        "arms: {a: {robot: fr3, backend: ideal, start: {tip: [0.5, 0, 0.1]}}}\n"
        "anatomy: {ball: {sphere: {radius: 0.02}, pose: {xyz: [0.5, 0, 0.075]}}}\n"
    )
    status, score = keyhole("run", "cell.yaml", "--duration", 0.1)
    assert status == 1 and score["failures"] == ["a: 1.50 mm inside the margin of ball at 0.00 s, where it began"]
    assert keyhole("check", "cell.yaml")[1]["warnings"] == ["a: 1.50 mm inside the margin of ball at the start"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "gone.yaml"], "gone.yaml: no such file"),
        (["run", ROOT / "config/franka.yaml", "--duration", 1], "never connects"),
        (["run", ROOT / "config/sim_in_loop.yaml", "--duration", 1], "never connects"),
        (["run", "--duration", "nan"], "duration must be above 0"),
        (["run", "--script", ROOT / "config/fixtures.csv"], "unknown arm 'right'"),
        (["score", ROOT / "config"], "not a ROS 2 bag"),
        (["stress", "--solver", "osqq", "--episodes", 1], "did you mean 'osqp'"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing_behind(keyhole, tmp_path, arguments, cause):
    status, message = keyhole(*arguments)
    assert status == 2 and cause in message and not list(tmp_path.iterdir())


def test_two_arms_with_most_fixtures_pass(keyhole):
    status, score = keyhole("run", ROOT / "config/fixtures.yaml")
    assert status == 0 and score["arms"]["left"]["fixtures"]["other arms"]["min_gap"] < 0.001


def test_compare_shows_what_each_fixture_gains(keyhole):
    _, found = keyhole("compare")
    guarded, unguarded = found["wall"].values()
    assert guarded == pytest.approx(0.01, abs=5e-6) and unguarded < -0.03
    (held, clamped), (mimicked, naive) = found["port"].values(), found["remote_centre"].values()
    assert held < 0.00005 and clamped > 0.02 and mimicked < 0.000013 and naive > 0.09
    inner, outer, field, mesh = list(found["organ_models"].values())[:4]
    assert inner < 0 and outer > 0.01 and 0.004 <= field < 0.0044 and mesh == pytest.approx(0.004, abs=5e-5)


def test_bench_times_controllers_that_are_in_contact(keyhole):
    for row in keyhole("bench", "step")[1]["rows"][:2]:
        assert "three_points" in row["peers"] and row["seconds"] > 0
        assert all(outcome["median_clearance"] < 0.0045 for outcome in row["outcomes"].values())


def test_help_loads_no_heavy_library():
    code = "import sys, keyhole.cli.main; sys.exit(bool({'numpy', 'numba'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_manual_names_every_key_and_only_real_tests():
    pages = {path.name: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
    modules = [
        importlib.import_module(f"keyhole.spec.{name}") for name in ("cell_file", "camera", "catheter", "tissue")
    ]
    sections = [
        kind for m in modules for kind in vars(m).values() if isinstance(kind, type) and issubclass(kind, Section)
    ]
    manual = "".join(pages.values())
    assert [key for kind in sections for key in kind.model_fields if not re.search(rf"[`.{{ ]{key}[`:.]", manual)] == []
    tests = "".join(path.read_text() for path in ROOT.glob("test/test_*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", pages["safety.md"]) if f"def {name}(" not in tests] == []


def test_the_manual_lists_every_command(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    commands = re.findall(r"^    (\w+)\s", capsys.readouterr().out, re.M)
    assert sorted(re.findall(r"^\| `keyhole (\w+)`", (ROOT / "docs/commands.md").read_text(), re.M)) == sorted(commands)
