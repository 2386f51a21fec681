"""Cell files and scripts, as people write and save them."""

import contextlib
import os
import subprocess
import sys

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyhole import Cell, InputError, folders
from keyhole.spec.reading import yaml_text
from keyhole.spec.script import Script
from keyhole.spec.table import read_rows

CELL = """\
rate: 5e2
arms:
  left:
    robot: fr3
    port: {xyz: [0.5, 0, 0.15], tolerance: 5e-4}
    start: {tip: [0.5, 0, 0.12]}
anatomy:
  ball: {sphere: {radius: 0.02}, pose: {xyz: [0.5, 0, 0.05]}, margin: 0.004}
"""
SCRIPT = "t,arm,x,y,z\n0,left,0.5,0,0.12\n1.5,left,0.51,-0.02,0.1\n"
ROWS = [[0, 0.5, 0, 0.12], [1.5, 0.51, -0.02, 0.1]]


def load(folder, text):
    (folder / "cell.yaml").write_text(text, encoding="utf-8", newline="")
    return Cell.load(folder / "cell.yaml")


def script(folder, text):
    (folder / "moves.csv").write_text(text, encoding="utf-8", newline="")
    return Script.load(folder / "moves.csv", ["left"])


@pytest.mark.parametrize(
    "text", [CELL, "\ufeff" + CELL.replace("\n", "\r\n"), CELL.replace("robot: fr3", "Robot: FR3") + "table:\n"]
)
def test_a_cell_starts_with_its_tip_where_asked(tmp_path, text):
    cell = load(tmp_path, text)
    assert cell.rate == 500 and cell.arms["left"].port.tolerance == 0.0005
    assert cell.tips(cell.start)[0] == pytest.approx([0.5, 0, 0.12], abs=1e-9)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("margin", "margn", "anatomy.ball: unknown key 'margn'; did you mean 'margin'"),
        ("0.004", "4", "anatomy.ball.margin: must be less than or equal to 0.1, got 4 .units are metres"),
        ("0.004", ".nan", "margin: must be a finite number"),
        ("0.004", "true", "margin: must be a number"),
        ("fr3", "fr4", "unknown robot 'fr4'; did you mean 'fr3'"),
        ("robot: fr3", "robot: fr3\n    backend: mujuco", "did you mean 'mujoco'"),
        ("robot: fr3", "robot: fr3\n    tool: grapser", "did you mean 'grasper'"),
        ("robot: fr3", "robot: fr3\n    robot: panda", "line 5: .*duplicate key"),
        ("robot: fr3", "robot: psm_si\n    tool: probe", "carries its own instrument"),
        ("[0.5, 0, 0.12]", "[0.5, 0]", "start.tip: must be a list of three numbers"),
        ("[0.5, 0, 0.12]", "[0.5, 0, -0.5]", "start: unreachable"),
        ("[0.5, 0, 0.1", "[1.5, 0, 0.1", "start: unreachable"),
        ("tip: [0.5, 0, 0.12]", "joints: [0, 0, 0, -2, 0, 2, 0]", "misses the port"),
        ("tip: [0.5, 0, 0.12]", "joints: [0, 0, 0, -90, 0, 90, 0]", "units are radians"),
        ("sphere: {radius: 0.02}", "file: gone.stl", "gone.stl: no such file"),
        ("  left:", "  ../left:", "a name is a letter"),
        ("  left:", "\tleft:", "a tab"),
        ("rate: 5e2", "version: 2", "version 1, not 2"),
        ("rate: 5e2", "sets: {a: [bal]}", "did you mean 'ball'"),
        ("rate: 5e2", "fixtures: {f: {type: cnoe}}", "did you mean 'cone'"),
        ("rate: 5e2", "fixtures: {f: {type: cone, half_angle: 30}}", "fixtures.f.half_angle"),
        ("rate: 5e2", "rate: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("rate: 5e2", "rate: " + "[" * 5000, "over the limit"),
        (
            "rate: 5e2",
            "a0: &a0 [0]\n" + "".join(f"a{k + 1}: &a{k + 1} [*a{k}, *a{k}, *a{k}]\n" for k in range(40)),
            "over the limit",
        ),
    ],
)
def test_a_bad_cell_names_its_file_and_the_cause(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=f"cell.yaml: .*{cause}"):
        load(tmp_path, CELL.replace(old, new))


@pytest.mark.parametrize("path", sorted(folders.shipped("config").glob("*.yaml")), ids=lambda path: path.name)
def test_a_shipped_cell_loads_and_survives_being_written_elsewhere(tmp_path, path):
    cell = Cell.load(path)
    again = load(tmp_path, yaml_text(cell.as_dict()))
    assert (again.start == cell.start).all() and again.as_dict() == cell.as_dict()


@pytest.mark.parametrize(
    "text",
    [
        SCRIPT,
        SCRIPT.replace(",", ";").replace(".", ","),
        SCRIPT.replace(",", "\t"),
        "\ufeffMoves of 3 May,,,,\r\n\r\n" + SCRIPT.upper().replace("\n", "\r\n,,,,\r\n"),
        SCRIPT.replace("t,arm,x", '"t (s)", Arm , x [m]'),
        SCRIPT.replace("z\n", "z\n[s],,[m],[m],[m]\n"),
        "# a comment\n" + SCRIPT.replace("z\n", "z,note\n# another\n"),
    ],
)
def test_a_script_as_people_save_it_gives_the_clean_result(tmp_path, text):
    assert script(tmp_path, text).waypoints["left"][:, :4].tolist() == ROWS


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.51", "nan", "line 3: x must be a finite number"),
        ("0.51", "", "line 3: x must be a finite number"),
        ("0.51", "510", "in metres"),
        ("0.51", "0,51", "6 values under 5 headings"),
        ("1.5", "-1", "t must be from 0"),
        ("1.5", "#REF!", "t must be a finite number"),
        ("\n0,", "\n2,", "t goes back"),
        ("1.5,left", "1.5,lfet", "did you mean 'left'"),
        (",z", "", "missing: z"),
        (",z", ",z,rol", "did you mean 'roll'"),
        ("z\n", "z\ns,,mm,mm,mm\n", "line 2: x must be in m, not mm"),
        (",x", ",x (mm)", "x must be in m, not mm"),
    ],
)
def test_a_bad_script_names_its_line_and_the_cause(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=f"moves.csv: .*{cause}"):
        script(tmp_path, SCRIPT.replace(old, new))


def test_a_heading_may_have_spaces_and_a_unit_but_only_the_right_one(tmp_path):
    (path := tmp_path / "table.csv").write_text("Q1 (rad),Turn Rate Radps [rad/s],note (mm)\n1,2,3\n")
    (row,) = read_rows(path, ["q1", "turn_rate_radps"])
    assert (row.number("q1"), row.number("turn_rate_radps")) == (1, 2)
    for headings, cause in (
        ("q1 (deg),a_radps", "q1 must be in rad or m"),
        ("q1,a_radps (deg/s)", "in rad/s, not deg/s"),
    ):
        path.write_text(f"{headings}\n1,2\n")
        with pytest.raises(InputError, match=cause):
            list(read_rows(path, ["q1", "a_radps"]))


def test_a_script_joins_its_rows_by_straight_lines(tmp_path):
    moves = script(tmp_path, "t,arm,x,y,z,jaw\n1,left,0.2,0,0,\n3,left,0.4,0,0,0.5\n").starting_at(
        {"left": np.zeros(3)}
    )
    samples = moves.sample("left", np.array([0.5, 2, 9]))
    assert samples[:, 0] == pytest.approx([0.1, 0.3, 0.4])
    assert np.isnan(samples[:, 3]).all() and (samples[:, 4] == 0.5).all()


@given(st.integers(0, len(CELL)), st.integers(0, 12), st.text(' \t\n:,;-.[]{}&*!"#0e9x\0', max_size=6))
def test_any_edit_either_loads_or_is_refused_in_words(tmp_path_factory, at, cut, inserted):
    folder = tmp_path_factory.getbasetemp()
    with contextlib.suppress(InputError):
        assert np.isfinite(load(folder, CELL[:at] + inserted + CELL[at + cut :]).start).all()
    at %= len(SCRIPT)
    with contextlib.suppress(InputError):
        assert np.isfinite(script(folder, SCRIPT[:at] + inserted + SCRIPT[at + cut :]).waypoints["left"][:, :4]).all()


numbers = st.floats(-20, 20).map(lambda x: round(x, 6))


@given(
    st.lists(st.tuples(numbers, numbers, numbers), min_size=1, max_size=5),
    st.permutations(range(5)),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("|", ".")]),
    st.sampled_from(["{:f}", "{:.9E}", " {:+f} ", '"{:f}"']),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
)
def test_a_script_reads_the_same_however_it_is_spelt(tmp_path_factory, points, order, marks, style, ending):
    rows = [[t, *point] for t, point in enumerate(points)]
    cells = [
        ["T", "X", "Y", "Z", "Arm"],
        *([*(style.format(x).replace(".", marks[1]) for x in r), "left"] for r in rows),
    ]
    text = ending.join(marks[0].join(row[k] for k in order) for row in cells)
    assert script(tmp_path_factory.getbasetemp(), text).waypoints["left"][:, :4].tolist() == rows


CAPPED = """
import resource, sys
from keyhole.cli.main import main
import keyhole.cli.running, nibabel, nrrd, trimesh, psutil
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 100_000_000,) * 2)
for arguments in sys.argv[1:]:
    assert main(["run", *arguments.split()]) == 2
"""


def test_every_reader_refuses_past_its_limit_within_100_mb(tmp_path):
    def sparse(name, head, size):
        (tmp_path / name).write_bytes(head)
        os.truncate(tmp_path / name, size)

    sparse("cell.yaml", b"rate: 500", 10**9)
    sparse("moves.csv", SCRIPT.encode(), 10**9)
    sparse("robot.urdf", b"<robot>", 10**9)
    sparse("big.obj", b"v 0 0 0", 2 * 10**9)
    sparse("many.stl", bytes(80) + (11_000_000).to_bytes(4, "little"), 84 + 50 * 11_000_000)
    ply = b"ply\nformat binary_little_endian 1.0\nelement vertex 3\nproperty float x\nelement face 11000000\n"
    sparse("many.ply", ply + b"property list uchar int vertex_indices\nend_header\n", 9 * 10**8)
    (tmp_path / "many.nrrd").write_text("NRRD0004\ntype: uint8\ndimension: 3\nsizes: 999 999 999\nencoding: gzip\n\n")
    header = nibabel.Nifti1Header()
    header.set_data_shape((999, 999, 999))
    sparse("many.nii", header.binaryblock, 1000)
    (tmp_path / "arm.yaml").write_text("arms: {a: {robot: robot.urdf}}")
    cases = ["cell.yaml", "--script moves.csv", "arm.yaml"]
    cases += [f"--anatomy {name}" for name in ("big.obj", "many.stl", "many.ply", "many.nrrd", "many.nii")]
    Cell.load(folders.shipped("config/sim.yaml"))  # compiled here, where there is no cap
    done = subprocess.run([sys.executable, "-c", CAPPED, *cases], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and done.stderr.count("over the limit") == len(cases), done.stderr
