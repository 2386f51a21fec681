"""Soft tissue, against closed forms, a converged reference and exact geometry."""

import json

import numpy as np
import pytest
import trimesh

import rig
from keyhole import Cell, Guard, InputError, folders
from keyhole.cli.main import main
from keyhole.fixtures.soft_organ import SoftOrgan
from keyhole.geometry import organs
from keyhole.geometry.poses import pose
from keyhole.geometry.refining import refined, volume_m3
from keyhole.geometry.shapes import Mesh, box
from keyhole.loop.world import World
from keyhole.spec.tissue import TissueSpec
from keyhole.tissue.body import Body
from keyhole.tissue.tissue import Tissue
from keyhole.trials import tissue as trials
from keyhole.trials.tissue import BEAM_M, SAGS_M, appendix_world, cell_of

COARSE = {"cell_size": 0.0022}


def run(tissue, seconds):
    for _ in range(round(seconds * tissue.cell.rate)):
        tissue.step()
    return tissue


def joined(*meshes):
    whole = trimesh.util.concatenate([trimesh.Trimesh(m.vertices, m.faces, process=False) for m in meshes])
    return Mesh(np.asarray(whole.vertices), np.asarray(whole.faces))


@pytest.mark.parametrize("modulus", SAGS_M)
@pytest.mark.parametrize("across", [2, 3, 6])
def test_a_cantilever_sags_as_the_reference_does(modulus, across):
    assert trials.sag_m(box(BEAM_M), BEAM_M[2] / across, modulus) == pytest.approx(SAGS_M[modulus], rel=0.03)


def test_a_round_rod_and_a_strip_one_cell_thick_bend_as_beams_do():
    """δ = ρ g L⁴ / (8 E I/A). The clamp and shear, which that leaves out, are some percent each."""
    rod = trimesh.creation.cylinder(0.004, 0.04, sections=48, transform=pose(rpy=(0, np.pi / 2, 0)))
    weight = 1050 * 9.81 * 0.04**4 / 8
    assert trials.sag_m(Mesh(rod.vertices, rod.faces), 0.008 / 6, 3e5) == pytest.approx(weight / 3e5 / 4e-6, rel=0.05)
    assert trials.sag_m(box((0.04, 0.002, 0.002)), 0.002, 3e6) == pytest.approx(weight / 3e6 / 4e-6 * 12, rel=0.05)


def test_a_loaded_shape_stays_even_where_it_would_topple(tmp_path):
    assert abs(trials.sag_m(box(BEAM_M), 0.0032, 48_000, "loaded")) < 1e-6
    leaning = box((0.006, 0.006, 0.06)).placed(pose(rpy=(0.3, 0, 0)))
    body = {"cell_size": 0.003, "fixed": [{"min": [-1, -1, -1], "max": [1, 1, -0.026]}]}
    tissue = Tissue(cell_of(leaning, tmp_path, body))
    tissue.solids.momenta[:, 0] = 0.005 * tissue.bodies[0].masses_kg  # a nudge, from which it must come back
    assert np.abs(run(tissue, 3).surface("body").vertices - tissue.bodies[0].skin.vertices).max() < 2e-5


@pytest.mark.parametrize("physics", [{}, {"device": "warp_cpu"}])
def test_free_fall_is_right_to_four_digits(tmp_path, physics):
    tissue = run(Tissue(cell_of(box((0.01, 0.01, 0.01)), tmp_path, {"cell_size": 0.0025}, physics=physics)), 0.5)
    assert -tissue.surface("body").bounds.mean(axis=0)[2] == pytest.approx(9.81 * 0.5**2 / 2, rel=5e-5)


def test_warps_kernels_press_a_block_on_the_table_as_the_cpus_do(tmp_path):
    block, body = box((0.012,) * 3).placed(pose((0, 0, 0.007))), {"cell_size": 0.003, "modulus": 2000}
    cpu, warp = (
        run(Tissue(cell_of(block, tmp_path, body, table={}, physics={"device": device})), 0.1).nodes("body")
        for device in ("cpu", "warp_cpu")
    )
    assert np.abs(cpu - warp).max() < 1e-6 and cpu[:, 2].max() < 0.012


@pytest.mark.parametrize(("friction", "acceleration"), [(0.5, 0.0), (0.2, 9.81 * (np.sin(0.35) - 0.2 * np.cos(0.35)))])
def test_a_block_on_a_slope_stays_or_slides_as_coulomb_says(tmp_path, friction, acceleration):
    slope = pose(rpy=(0, 0.35, 0))
    for name, mesh in (
        ("ramp", box((0.1, 0.02, 0.004))),
        ("block", box((0.012, 0.012, 0.004)).placed(pose((-0.03, 0, 0.004)))),
    ):
        trimesh.Trimesh(mesh.vertices, mesh.faces).export(tmp_path / f"{name}.stl")
    common = {"pose": {"rpy": [0, 0.35, 0]}, "friction": friction, "cell_size": 0.002, "modulus": 50_000}
    bodies = {
        "ramp": {"file": "ramp.stl", "fixed": [{"min": [-1] * 3, "max": [1] * 3}]},
        "block": {"file": "block.stl"},
    }
    tissue = Tissue(Cell.from_dict({"tissue": {name: body | common for name, body in bodies.items()}}, tmp_path))
    places = [run(tissue, 0.08).nodes("block").mean(axis=0) @ slope[:3, 0] for _ in range(3)]
    assert np.diff(places, 2)[0] / 0.08**2 == pytest.approx(acceleration, abs=0.1)
    assert acceleration or np.ptp(places) < 1e-5  # and it does not creep


@pytest.mark.parametrize("name", organs.ORGANS)
def test_a_meshed_organ_keeps_its_volume_however_it_is_wound(tmp_path, name):
    organ = organs.ORGANS[name]()
    mixed = np.where(np.arange(len(organ.faces))[:, None] % 3, organ.faces, organ.faces[:, ::-1])
    for faces in (organ.faces, organ.faces[:, ::-1], mixed):
        body = Body.of(cell_of(Mesh(organ.vertices, faces), tmp_path, {}).tissue["body"])
        assert body.volume_m3 == pytest.approx(abs(volume_m3(organ)), rel=0.02)
        assert volume_m3(body.skin) == pytest.approx(abs(volume_m3(organ)), rel=0.02)


def test_a_surface_that_crosses_itself_is_meshed_as_its_union(tmp_path):
    cube = box((0.02,) * 3)
    both = joined(cube, cube.placed(pose((0.01, 0.01, 0.01))))
    assert Body.of(cell_of(both, tmp_path, {"cell_size": 0.0025}).tissue["body"]).volume_m3 == pytest.approx(15e-6)


@pytest.mark.parametrize(
    ("mesh", "body", "cause"),
    [
        (Mesh(box((0.02,) * 3).vertices, box((0.02,) * 3).faces[:6]), {}, "closed surface"),
        (box((0.2,) * 3), {"cell_size": 0.0002}, "cell_size"),
        (box((0.2,) * 3), {"cell_size": 0.0016}, "1,953,12. cells or more"),
        (box((0.02,) * 3), {"fixed": [{"min": [1, 1, 1], "max": [2, 2, 2]}]}, "fixed: no box holds any of it"),
        (box((0.02,) * 3), {"margin": 0.003, "protect_from": ["lef"]}, "unknown arm"),
    ],
)
def test_a_body_that_cannot_be_made_is_refused_by_name(tmp_path, mesh, body, cause):
    with pytest.raises(InputError, match=f"tissue.body.*{cause}"):
        Tissue(cell_of(mesh, tmp_path, body))


@pytest.mark.parametrize("name", ["gallbladder_mm.stl", "liver_messy_mm.stl", "gallbladder_tets_mm.vtk"])
def test_a_real_organ_keeps_its_volume(data, name):
    body = Body.of(SoftOrgan.load(TissueSpec(file=data / "anatomy" / name, units="mm")))
    assert body.volume_m3 == pytest.approx(volume_m3(body.skin), rel=0.02)


@pytest.mark.parametrize("modulus", [6000, 192_000])
def test_a_high_lift_is_held_and_inverts_nothing(modulus):
    lifted = trials.lift(appendix_world(appendix=COARSE | {"modulus": modulus}), height_m=0.03)
    assert lifted.held(0.03) and lifted.least_volume > 0.3 and lifted.events == ["grasp"]


def test_a_grasp_neither_creeps_nor_jumps():
    world = appendix_world(appendix=COARSE)
    trials.lift(world)
    tip = world.cell.tips(world.q)
    trials.go(world, 0.5, tip, [trials.SHUT])
    before = world.tissue.nodes("appendix")
    trials.go(world, 1.5, tip, [trials.SHUT])
    assert np.abs(world.tissue.nodes("appendix") - before).max() < 2e-5
    live, rest = (trials.regrasp_jump_m(0.005, COARSE, grasp=g) for g in ("live", "rest"))
    assert live < 5e-5 and rest > 0.001


def test_a_fast_tool_does_not_tunnel_through_a_thin_sheet_and_feels_it(tmp_path):
    sheet = refined(box((0.04, 0.04, 0.001)).placed(pose((0.5, 0, 0.09))), 0.004)
    rim = [{"min": [-1, y, -1], "max": [1, y + 1, 1]} for y in (-1.02, 0.02)]
    cell = cell_of(sheet, tmp_path, {"fixed": rim, "cell_size": 0.002}, arms={"a": rig.arm(limits={"tip_speed": 0.5})})
    world = World(cell)
    for _ in range(200):
        world.step(np.array([[0.5, 0, 0.08]]))
    skin = world.tissue.surface("body").vertices
    under_the_tip = skin[np.linalg.norm(skin[:, :2] - (0.5, 0), axis=1) < 0.0015]
    assert under_the_tip[:, 2].max() < 0.08 - 0.001 and world.tissue.wrench(0)[0][2] > 0.02 and not world.tissue.events


def test_a_thin_organ_that_is_scraped_along_its_support_stays_sound(tmp_path):
    disc = trimesh.creation.cylinder(0.008, 0.0015, transform=pose((0.5, 0, 0.09)))
    start, body = [0.488, 0, 0.0905], {"fixed": [{"min": [0.494, -0.006, 0], "max": [0.506, 0.006, 0.0895]}]}
    world = World(cell_of(Mesh(disc.vertices, disc.faces), tmp_path, body, arms={"a": rig.arm(start={"tip": start})}))
    for tip in np.linspace(start, (0.4945, 0, 0.0905), 250):
        world.step(tip[None])
    assert not world.tissue.events and world.tissue.wrench(0)[0][0] < -0.01


def test_the_tissues_force_bends_a_mujoco_arm_as_statics_says(tmp_path):
    def pressed(modulus):
        body = {"modulus": modulus, "cell_size": 0.005, "fixed": [{"min": [-1] * 3, "max": [1, 1, 0.07]}]}
        block = box((0.03, 0.03, 0.02)).placed(pose((0.5, 0, 0.08)))
        world = World(cell_of(block, tmp_path, body, arms={"a": rig.arm(backend="mujoco")}))
        for _ in range(300):
            step = world.step(np.array([[0.5, 0, 0.089]]))
        return world.tissue.wrench(0)[0], world.q - step.q, world.cell.arms["a"]

    (soft, lag, _), (firm, bent, arm) = pressed(1000), pressed(300_000)
    by_statics = arm.robot.chain.jacobian("tip_link", arm.start)[:3].T @ (firm - soft) / arm.stiffness
    assert firm[2] > 1 and np.linalg.norm(bent - lag - by_statics) < 0.3 * np.linalg.norm(by_statics)


def test_a_wall_follows_the_tissue_that_another_arm_drags():
    clearance_m, gave_way_m = trials.dragged_clearance_m(0.003, 0.02)
    assert 0.0025 <= clearance_m < 0.005 and gave_way_m > 0.003


def test_a_protected_organ_whose_surface_stops_coming_is_a_fault():
    cell = rig.cell(tissue={"bowel": {"phantom": "bowel", "pose": {"xyz": [0.47, 0, 0]}, "margin": 0.003}})
    guard, surface = Guard(cell), cell.tissue["bowel"].surface
    with pytest.raises(InputError, match="faces that name them"):
        guard.deform("bowel", surface.vertices[:-1])
    for k in range(60):
        guard.deform("bowel", surface.vertices) if k < 30 else None
        assert (guard.step(cell.start, None).state == "fault") == (k >= 55)


def test_a_body_that_blows_up_is_put_back_and_reported(tmp_path):
    tissue = run(Tissue(cell_of(box((0.01,) * 3), tmp_path, {"cell_size": 0.005}, physics={"gravity": 0})), 0.01)
    tissue.solids.moved[3, 0] = np.nan
    assert [event.kind for event in run(tissue, 0.01).events] == ["diverged"]
    assert np.abs(tissue.nodes("body") - tissue.bodies[0].lattice.nodes).max() < 1e-6


def test_the_example_grasps_lifts_and_cuts(tmp_path, capsys):
    assert main(["run", str(folders.shipped("config/tissue.yaml")), "--out", str(tmp_path), "--json"]) == 0
    score = json.loads(capsys.readouterr().out)
    assert [event["kind"] for event in score["events"]] == ["grasp", "cut"]
    for arm in ("left", "right"):
        assert (
            np.percentile(np.genfromtxt(tmp_path / f"traces/{arm}.csv", delimiter=",", names=True)["port_error"], 95)
            < 1.5e-4
        )
    stump, specimen = sorted(
        trimesh.load(tmp_path / "tissue/appendix.ply", process=False).split(), key=lambda p: p.volume
    )
    assert stump.volume + specimen.volume == pytest.approx(volume_m3(organs.appendix()), rel=0.02)
    assert specimen.bounds[0, 2] > stump.bounds[1, 2] + 0.005


def test_a_cut_parts_at_the_blade_and_is_the_same_every_time():
    def cut():
        world = appendix_world(2, COARSE)
        tip = trials.straddle(world, trials.X_M, 0.019)
        trials.grip(world, [tip, (0.46, -0.011, 0.026)], [trials.SHUT, trials.OPEN])
        tips = [(0.46, 0.017, 0.02), (0.46, -0.004, 0.004)]
        trials.go(world, 0.4, [tips[0], (0.46, -0.011, 0.026)], [trials.SHUT, trials.OPEN])
        trials.go(world, 0.6, tips, [trials.SHUT, trials.OPEN])
        count = len(world.tissue.surface("appendix").vertices)
        next(None for _ in trials.move(world, 1.5, tips, [trials.SHUT, 0]) if len(world.tissue.events) > 1)
        blade = world.cell.arms["right"].robot.tip_pose(world.plant.arms[1].position)
        return (world.tissue.surface("appendix").vertices[count:] - blade[:3, 3]) @ blade[:3, 0], world.tissue

    (faces_m, tissue), (again_m, _) = cut(), cut()
    assert np.abs(faces_m).max() < 0.001 and len(tissue.piece_volumes_m3("appendix")) == 2
    assert np.array_equal(faces_m, again_m)


def test_vbd_settles_grasps_and_lifts_under_the_same_commands():
    pytest.importorskip("newton")
    lifted = trials.lift(appendix_world(appendix={"cell_size": 0.0033}, solver="vbd"))
    assert lifted.held() and "diverged" not in lifted.events
