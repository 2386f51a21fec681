import json
from pathlib import Path

import cv2
import igl
import meshio
import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from keyhole import Cell, Guard
from keyhole.bench.reconstruct import accuracy, at_rest
from keyhole.capture import closure, masks, median, synthetic
from keyhole.capture.composite import MAX_SAMPLES, compose
from keyhole.capture.frames import Frame, Recording, png
from keyhole.capture.images import overlap
from keyhole.capture.lens import Lens
from keyhole.capture.organs import reconstruct
from keyhole.capture.recordings import open_recording
from keyhole.capture.regions import check_prompts
from keyhole.capture.sam import Prompt, Segmenter
from keyhole.capture.synthetic import Scene, ellipsoid, lying
from keyhole.cli.main import main
from keyhole.console.picker import Picks
from keyhole.errors import InputError
from keyhole.geometry.mesh_files import load_mesh
from keyhole.geometry.poses import pose
from keyhole.geometry.raster import Pinhole
from keyhole.loop import offline
from keyhole.spec.reading import yaml_text
from keyhole.spec.script import Script

# The middle of a D405's image, so that a pixel is as wide as one of its own.
LENS = Lens(Pinhole(240, 160, 434.0, 433.0, 118.0, 81.0), "inverse_brown_conrady", (-0.05, 0.06, 3e-4, 6e-4, -0.02))
V, U = np.indices(LENS.shape)
TABLE_M, CENTRE, RADIUS_M = 0.2, np.array([-0.01, 0.002, 0.18]), 0.02


class Shots(Recording):
    def __init__(self, shots, lens=LENS):
        self.path, self.lens, self._shots = Path("field"), lens, shots

    def frames(self):
        for number, (colour, depth_m) in enumerate(self._shots):
            yield Frame(str(number), 0, lambda colour=colour, depth_m=depth_m: (colour, depth_m.astype(np.float32)))


def ball(centre=CENTRE, radius_m=RADIUS_M):
    """Colour, depth and mask of a ball on a table, from the closed form."""
    rays = LENS.points(U, V, 1.0)
    a, b = (rays**2).sum(axis=-1), rays @ centre
    root = b * b - a * (centre @ centre - radius_m**2)
    colour = np.where(root[..., None] > 0, (170, 60, 50), (50, 100, 140)).astype(np.uint8)
    return colour, np.where(root > 0, (b - np.sqrt(root.clip(0))) / a, TABLE_M), root > 0


def noisy(count, bar=lambda number: None, shift=lambda number: 0, missing=0.1):
    """`bar` gives the columns that an instrument covers."""
    random = np.random.default_rng(0)
    for number in range(count):
        colour, depth_m, _ = (np.roll(image, shift(number), axis=1) for image in ball())
        if (columns := bar(number)) is not None:
            colour[:, columns], depth_m[:, columns] = 200, 0.15
        yield colour, (depth_m + random.normal(0, 0.0004, U.shape)) * (random.random(U.shape) > missing)


def off_the_ball_m(organ):
    return np.linalg.norm(organ.mesh.vertices[~organ.modelled] - CENTRE, axis=1) - RADIUS_M


def built(shots, instruments=()):
    return reconstruct(compose(Shots(shots), instruments=instruments), {"ball": ball()[2]})[0]


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    folder = tmp_path_factory.mktemp("field")
    organs = {
        "kidney": lying(ellipsoid((0.026, 0.018, 0.012)), -0.018, 0, TABLE_M, 0.4),
        "node": lying(ellipsoid((0.007, 0.005, 0.004)), 0.033, 0.01, TABLE_M),
    }
    scene = Scene(organs, TABLE_M, LENS)
    synthetic.write_folder(folder / "recording", LENS, scene.shots(12))
    return scene, ["reconstruct", str(folder / "recording"), *scene.write_masks(folder)]


def test_a_ball_keeps_its_surface_and_its_volume():
    organ = built(noisy(9, missing=0.33))
    assert np.abs(off_the_ball_m(organ)).mean() < 1e-4
    assert abs(off_the_ball_m(organ).mean()) < 5e-5  # voxels would stand 0.75 mm out
    assert organ.volume_m3 == pytest.approx(4 / 3 * np.pi * RADIUS_M**3, rel=0.2)  # half of it is a model
    assert organ.modelled[organ.mesh.vertices[:, 2] > CENTRE[2] + 0.004].all()
    assert organ.mesh.vertices[organ.lying, 2].min() > organ.mesh.bounds[1, 2] - 0.002
    assert not organ.warnings


def test_the_command_writes_organs_that_rest_in_shape_in_its_cell(field, tmp_path, capsys):
    scene, command = field
    assert main([*command, "--out", str(tmp_path), "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    for name, found in accuracy(scene, at_rest(Cell.load(tmp_path / "cell.yaml"))).items():
        assert found["front_error"] < 0.0005
        assert abs(found["bias"]) < 0.0002
        assert found["silhouette_iou"] > 0.92
        written, lattice = trimesh.load(tmp_path / f"{name}.ply"), meshio.read(tmp_path / f"{name}.vtu")
        assert written.is_volume
        assert written.bounds[1, 2] == pytest.approx(TABLE_M, abs=0.001)
        assert written.volume == pytest.approx(figures["organs"][name]["volume"])
        corners = lattice.points[lattice.cells[0].data]
        volumes = np.linalg.det(corners[:, 1:] - corners[:, :1]) / 6
        assert volumes.min() > 0
        assert volumes @ lattice.cell_data["filled"][0] == pytest.approx(written.volume, rel=0.03)
    assert (tmp_path / "report.html").read_text().count("<img") == 7
    assert not (tmp_path / "guarded.yaml").exists()  # the camera's pose is a guess

    before = (tmp_path / "kidney.ply").read_bytes()
    assert main([*command, "--out", str(tmp_path), "--frames", "5"]) == 0
    assert (tmp_path / "earlier_1" / "kidney.ply").read_bytes() == before


def test_a_rig_is_guarded_where_its_camera_saw_the_organs(field, tmp_path, capsys):
    scene, command = field
    at = {"xyz": [0.52, 0.01, 0.21], "rpy": [3.0, 0.05, 0.7]}
    arm = {"robot": "fr3", "backend": "ideal", "port": {"xyz": [0.5, 0, 0.15]}, "start": {"tip": [0.5, 0, 0.1]}}
    rig, out = tmp_path / "rig.yaml", tmp_path / "out"
    command = [*command, "--cell", str(rig), "--out", str(out)]
    rig.write_text(yaml_text({"arms": {"a": arm}, "cameras": {"camera": {}}}))
    assert main(command) == 2
    assert "cameras.camera.pose: missing" in capsys.readouterr().err
    assert not out.exists()

    rig.write_text(yaml_text({"arms": {"a": arm}, "cameras": {"camera": {"pose": at}}}))
    assert main(command) == 0
    cell, true = Cell.load(out / "guarded.yaml"), scene.organs["kidney"].placed(pose(**at))
    guard, q, tips = Guard(cell), cell.start, []
    for _ in range(600):
        q = guard.step(q, [true.vertices.mean(axis=0)]).q
        tips.append(cell.tips(q)[0])
    clearance_m = igl.signed_distance(np.array(tips), true.vertices, true.faces)[0].min() - 0.0025
    assert 0.003 < clearance_m < 0.007  # the margin is 4 mm


def test_instruments_that_pass_or_linger_leave_no_trace():
    passing = built(noisy(15, lambda n: slice(40 + 8 * n, 65 + 8 * n)))
    lingering = built(noisy(20, lambda n: slice(80, 105) if n < 14 else None))
    for organ in (passing, lingering):
        assert np.abs(off_the_ball_m(organ)).max() < 0.001
        assert organ.colours.max(axis=0).tolist() == [170, 60, 50]
    assert "covered" in lingering.warnings[0]


def test_an_instrument_over_a_hole_makes_no_spike():
    shots = list(noisy(12, lambda n: slice(70, 110) if n < 3 else None))
    for _, depth_m in shots[3:]:
        depth_m[70:90, 80:100] = 0
    assert np.abs(off_the_ball_m(built(shots))).max() < 0.001


def test_tissue_that_is_pressed_for_a_while_keeps_its_resting_height():
    shots = list(noisy(12, missing=0))
    for _, depth_m in shots[:4]:
        depth_m[70:95, 80:105] += 0.008
    assert np.abs(off_the_ball_m(built(shots))).max() < 0.001


@pytest.mark.parametrize("source", ["file", "folder", "prompt"])
def test_an_organ_continues_under_a_masked_instrument_that_never_moves(source, tmp_path):
    bar, shots = (U >= 85) & (U < 100), list(noisy(4, lambda n: slice(85, 100)))
    for number in range(4):
        (tmp_path / f"{number:04d}.png").write_bytes(png(bar.astype(np.uint8)))
    where = masks.InstrumentFiles(tmp_path / "0000.png" if source == "file" else tmp_path, LENS.shape)
    where = masks.while_in_place(bar, shots[0][1]) if source == "prompt" else where
    (organ,) = reconstruct(compose(Shots(shots), instruments=[where]), {"ball": ball()[2] & ~bar})
    assert trimesh.Trimesh(organ.mesh.vertices, organ.mesh.faces).body_count == 1
    assert organ.mesh.bounds[0, 2] == pytest.approx(CENTRE[2] - RADIUS_M, abs=0.0006)
    assert organ.modelled[organ.mesh.vertices[:, 2].argmin()]


@pytest.mark.parametrize("shift", [lambda n: 2 * (n >= 10), lambda n: 60 * (n >= 10), lambda n: 9 * (n > 17), int])
def test_a_camera_that_moved_is_refused(shift):
    with pytest.raises(InputError, match="the camera moved.*--first"):
        compose(Shots(noisy(20, shift=shift)))


def test_at_a_d405s_size_two_pixels_are_noticed_and_one_costs_little():
    scene = Scene({"node": lying(ellipsoid((0.012, 0.008, 0.006)), 0, 0, TABLE_M)}, TABLE_M)
    shots = list(scene.shots(7))

    def shifted(pixels):
        return Shots([[np.roll(image, pixels * (n > 2), 1) for image in s] for n, s in enumerate(shots)], scene.lens)

    with pytest.raises(InputError, match="the camera moved.*--first 3 --frames 4"):
        compose(shifted(2))
    (organ,) = reconstruct(compose(shifted(1)), scene.masks)  # most frames show the view that the truth does not
    assert accuracy(scene, {"node": organ.mesh})["node"]["front_error"] < 0.0005


def test_the_touch_script_presses_lightly_even_on_a_thin_organ(tmp_path, capsys):
    colour, depth_m, low = ball(np.array([-0.025, 0, 0.195]), 0.005)
    flap, shelf = np.hypot(U - 170, V - 80) < 20, U > 130
    depth_m[shelf], depth_m[flap] = 0.185, 0.1835
    recording = synthetic.write_folder(tmp_path / "field", LENS, [(colour, depth_m)])
    for name, mask in (("low", low), ("flap", flap)):
        (tmp_path / f"{name}.png").write_bytes(png(mask * np.uint8(255)))
    masked = [f"{name}:{tmp_path / name}.png" for name in ("low", "flap")]
    assert main(["reconstruct", str(recording), "--mask", *masked, "--out", str(tmp_path / "out")]) == 0
    cell = Cell.load(tmp_path / "out" / "cell.yaml")
    script = Script.load(cell.spec.script, ["left"])
    steps = offline.step_count(cell, script.duration_s)
    episode = offline.run(cell, offline.scripted(cell, script, steps), steps)
    assert not [event for reading in episode.tissue.readings for event in reading.events]
    tips = cell.arms["left"].robot.tip_pose(episode.tracks["left"].q)[:, :3, 3]
    for organ in cell.tissue.values():
        gap_m = igl.signed_distance(tips, organ.surface.vertices, organ.surface.faces)[0].min() - 0.0025
        assert -0.0013 < gap_m < 0  # the arm follows to 0.3 mm


def test_the_still_part_that_a_refusal_names_can_be_used():
    shots = list(noisy(20, shift=lambda n: 20 * (n < 6)))
    with pytest.raises(InputError, match="--first 6 --frames 14"):
        compose(Shots(shots))
    (organ,) = reconstruct(compose(Shots(shots), 6, 14), {"ball": ball()[2]})
    assert np.abs(off_the_ball_m(organ)).mean() < 1e-4


def test_changing_light_and_a_passing_hand_are_not_taken_for_motion():
    shots = noisy(20, lambda n: slice(0, 200) if n in (8, 9) else None)
    composite = compose(Shots([((c * (0.5 + n / 40)).astype(np.uint8), d) for n, (c, d) in enumerate(shots)]))
    assert composite.samples == 18


def test_too_little_depth_is_refused():
    colour, depth_m, mask = ball()
    for kept in (U % 5 == 0, U < 85, ~mask):
        with pytest.raises(InputError, match="ball: too little depth"):
            built([(colour, depth_m * kept)])
    composite = compose(Shots([(colour, depth_m * (np.hypot(U - 94, V - 86) > 10) * ((U + V) % 3 > 0))]))
    check_prompts(composite, [Prompt("ball", 120, 81)])  # a missing pixel is no hole
    with pytest.raises(InputError, match="ball:94,86: the point is on a hole"):
        check_prompts(composite, [Prompt("ball", 94, 86)])
    with pytest.raises(InputError, match="same region"):
        reconstruct(composite, {"a": mask, "b": mask})


def test_a_mask_that_spills_onto_the_table_grows_no_skirt():
    mask = cv2.dilate(ball()[2].astype(np.uint8), np.ones((3, 3))) > 0
    (organ,) = reconstruct(compose(Shots(noisy(3))), {"ball": mask})
    assert np.abs(off_the_ball_m(organ)).max() < 0.002


def test_an_organ_on_another_does_not_enter_it_and_a_loop_keeps_its_gap():
    colour, depth_m, top = ball(np.array([0.01, 0, 0.182]), 0.008)
    slab, gap = (abs(U - 120) < 90) & (abs(V - 80) < 60), np.hypot(U - 65, V - 80) < 15
    depth_m[slab & ~top & ~gap] = 0.19
    lower, upper = reconstruct(compose(Shots([(colour, depth_m)])), {"slab": slab & ~top & ~gap, "ball": top})
    assert igl.signed_distance(upper.mesh.vertices, lower.mesh.vertices, lower.mesh.faces)[0].min() > -5e-5
    assert overlap(LENS.render([lower.mesh]).ids > 0, slab & ~gap) > 0.99


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.integers(1, 4), st.floats(0.3, 4))
def test_any_silhouette_closes_into_a_solid(seed, step_px, smoothness):
    mask = np.pad(cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(30, 30)), (0, 0), smoothness) > 0, 6)
    sheet = closure.sheet(mask, step_px)
    points = LENS.points(sheet.u, sheet.v, [[0.2], [0.21]]).reshape(-1, 3)
    assert not len(points) or trimesh.Trimesh(points, closure.closed_faces(sheet)).is_volume


def test_ranking_by_bits_agrees_with_sorting():
    random = np.random.default_rng(0)
    values, rank = random.integers(0, 65536, (33, 500), np.uint16), random.integers(0, 33, 500, np.uint8)
    assert np.array_equal(median.ranked(values, rank), np.sort(values, axis=0)[rank, np.arange(500)])


def test_a_long_recording_is_sampled_evenly_into_bounded_room():
    lens, colour = Lens(Pinhole(16, 16, 400, 400, 8, 8)), np.zeros((16, 16, 3), np.uint8)
    shots = ((colour, np.full((16, 16), 0.2 + 1e-6 * number)) for number in range(1000))
    composite = compose(Shots(shots, lens), frames=1000)
    assert (composite.frames, MAX_SAMPLES // 2 <= composite.samples <= MAX_SAMPLES) == (1000, True)
    assert composite.depth_m == pytest.approx(0.2005, abs=2e-5)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "say where the organs are"),
        (["--point", "liver:240,10"], "outside the 240 × 160 image"),
        (["--point", "liver=3,4"], "expected NAME:U,V"),
        (["--point", "../liver:3,4"], "a name is a letter"),
        (["--mask", "a:absent.png"], "absent.png: no such file"),
        (["--point", "a:3,4", "A:5,6"], "used twice"),
        (["--point", "a:3,4", "--not", "b:5,6"], "needs a --point too"),
        (["--preview", "--first", "12"], "no frame from number 12"),
        (["--preview", "--camera-pose", "0", "0", "200", "180", "0", "0"], "metres, radians"),
    ],
)
def test_bad_arguments_write_nothing(field, tmp_path, capsys, words, cause):
    assert main([*field[1][:2], *words, "--out", str(tmp_path / "out")]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_masks_as_people_save_them(tmp_path):
    mask, file = ball()[2], tmp_path / "mask.png"
    white, red = mask * np.uint8(255), mask[..., None] * np.uint8([0, 0, 200])
    layer, soft = np.dstack([0 * red, white]), cv2.GaussianBlur(white, (3, 3), 0.5)
    framed = np.dstack([red, np.uint8(255) * (U > 3)])  # on black, which leaves a strip of the canvas transparent
    for image in (white, mask.astype(np.uint8), mask * np.uint16(65535), red, layer, framed, soft):
        cv2.imwrite(str(file), image)
        assert np.array_equal(masks.read_mask(file, LENS.shape), mask)
    labels = (mask * (1 + (U > 90))).astype(np.uint8)
    indexed, two_indices = Image.fromarray(mask.astype(np.uint8)), Image.fromarray(labels)
    for image in (indexed, two_indices):
        image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    for name, image, options in (
        ("bits.PNG", Image.fromarray(mask), {}),
        ("palette.png", indexed, {}),
        ("clear.png", indexed, {"transparency": 0}),
        ("grey.png", Image.fromarray(layer).convert("LA"), {}),
        ("paint.bmp", Image.fromarray(red), {}),
        ("fiji.tif", Image.fromarray(white), {}),
        ("lossy.JPG", Image.fromarray(white), {"quality": 90}),
    ):
        image.save(tmp_path / name, **options)
        assert np.array_equal(masks.read_mask(tmp_path / name, LENS.shape), mask), name
    for image in (Image.fromarray(labels), two_indices, Image.fromarray(np.dstack([U, V, U]).astype(np.uint8))):
        image.save(file)
        with pytest.raises(InputError, match="several labels or a picture"):
            masks.read_mask(file, LENS.shape)
    with pytest.raises(InputError, match="is 240 × 160, and the recording's colour image is 848 × 480"):
        masks.read_mask(file, (480, 848))


def test_sam_finds_each_organ_from_one_click(field):
    pytest.importorskip("transformers")
    try:
        segmenter = Segmenter()
    except InputError as error:
        pytest.skip(str(error))
    scene, composite = field[0], compose(open_recording(Path(field[1][1])))
    picks = Picks(composite, segmenter, lambda names: None)
    for name, mask in scene.masks.items():
        at = (mask * cv2.blur((mask & (composite.depth_m > 0)).astype("f4"), (9, 9))).argmax()
        picks.add(Prompt(name, U.flat[at], V.flat[at]))
        assert overlap(picks.masks[name], mask) > 0.85
    picks.undo()
    assert list(picks.masks) == ["kidney"]


def test_a_real_gallbladder_with_a_d405s_faults(data):
    organ = lying(load_mesh(data / "anatomy" / "gallbladder_mm.stl", "mm").welded, 0, 0, TABLE_M)
    scene = Scene({"gallbladder": organ}, TABLE_M, LENS)
    (found,) = reconstruct(compose(Shots(scene.shots(9))), scene.masks)
    figures = accuracy(scene, {"gallbladder": found.mesh})["gallbladder"]
    assert figures["front_error"] < 0.0005
    assert abs(figures["bias"]) < 0.0002
    assert figures["watertight"]


def test_real_depth_with_a_third_of_its_pixels_missing(data):
    pytest.importorskip("pyrealsense2", exc_type=ImportError)
    real = compose(open_recording(data / "rgbd" / "d435_office_one_frame.bag"))
    patches = cv2.GaussianBlur(np.random.default_rng(0).normal(size=real.depth_m.shape), (0, 0), 3)
    lost, backpack = patches < np.quantile(patches, 1 / 3), np.hypot(*(np.indices((480, 640)).T - (350, 305)).T) < 45
    (organ,) = reconstruct(compose(Shots([(real.colour, real.depth_m * ~lost)], real.lens)), {"backpack": backpack})
    v, u = np.nonzero(backpack & lost & (real.depth_m > 0))
    unseen = real.lens.points(u, v, real.depth_m[v, u])
    assert trimesh.Trimesh(organ.mesh.vertices, organ.mesh.faces).is_volume
    # A pixel is 3 mm wide at that distance.
    assert np.abs(igl.signed_distance(unseen, organ.mesh.vertices, organ.mesh.faces)[0]).mean() < 0.003
