"""A cell as a camera sees it. In the mask, the tissue comes first, then the anatomy, the arms and the table."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from keyhole.cell import Cell
from keyhole.geometry.poses import Floats, pose
from keyhole.geometry.raster import Pinhole, View, render
from keyhole.geometry.shapes import Mesh, grid_mesh
from keyhole.loop.drawing import ORGANS
from keyhole.robots.arm import Arm

STEEL, DRAPE = (0.62, 0.65, 0.68), (0.2, 0.36, 0.42)


@lru_cache(maxsize=8)
def _instrument(arm: Arm) -> list[tuple[int, Mesh]]:
    return [(body.frame, body.capsule.surface) for body in arm.robot.bodies if body.instrument]


def _placed_instrument(arm: Arm, q: Floats) -> Mesh:
    parts = [mesh.placed(arm.robot.chain.frame_pose(frame, q)) for frame, mesh in _instrument(arm)]
    firsts = np.cumsum([0, *(len(part.vertices) for part in parts)])
    faces = [part.faces + first for part, first in zip(parts, firsts, strict=False)]
    return Mesh(np.vstack([part.vertices for part in parts]), np.vstack(faces))


def view_from(
    cell: Cell,
    lens: Pinhole,
    placed: Floats,
    variables: Sequence[Floats],
    surfaces: Mapping[str, Mesh],
    poses: Mapping[str, Floats] | None = None,
) -> View:
    """`variables` are each arm's. Tissue without `surfaces`, and anatomy without `poses`, is as the cell has it."""
    shapes = [(surfaces.get(name, organ.surface), organ.colour) for name, organ in cell.tissue.items()]
    for k, (name, structure) in enumerate(cell.anatomy.items()):
        shapes.append(
            (structure.shape.surface.placed((poses or {}).get(name, structure.pose)), ORGANS[k % len(ORGANS)])
        )
    shapes += [(_placed_instrument(arm, q), STEEL) for arm, q in zip(cell.arms.values(), variables, strict=True)]
    if cell.spec.table is not None:
        x, y = np.meshgrid(placed[0, 3] + np.array([-1, 1]), placed[1, 3] + np.array([-1, 1]), indexing="ij")
        shapes.append((grid_mesh(np.stack([x, y, 0 * x + cell.spec.table.height - 1e-5], axis=-1), False), DRAPE))
    return render(lens, [mesh for mesh, _ in shapes], [colour for _, colour in shapes], placed)


def camera_view(
    cell: Cell,
    camera: str,
    variables: Sequence[Floats],
    surfaces: Mapping[str, Mesh],
    poses: Mapping[str, Floats] | None = None,
) -> View:
    spec = cell.spec.cameras[camera]
    placed = pose(spec.pose.xyz, spec.pose.rpy)
    if spec.arm is not None:
        arm = cell.arms[spec.arm]
        placed = arm.robot.flange_pose(variables[arm.index]) @ placed
    return view_from(cell, Pinhole.of(spec), placed, variables, surfaces, poses)
