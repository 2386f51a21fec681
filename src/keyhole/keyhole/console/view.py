"""The console's 3-D view: the cell, the arms, and a handle on each instrument."""

from typing import Any

import numpy as np
import viser

from keyhole.cell import Cell
from keyhole.geometry.poses import Floats, quaternion
from keyhole.loop import drawing
from keyhole.loop.handles import Handle
from keyhole.loop.topics import WORLD
from keyhole.robots.arm import Arm

HANDLE_M = 0.035


def _rgb(colour: tuple[float, ...]) -> tuple[int, int, int]:
    return round(255 * colour[0]), round(255 * colour[1]), round(255 * colour[2])


def place(node: Any, pose: Floats) -> None:
    x, y, z, w = quaternion(pose)
    node.position, node.wxyz = pose[:3, 3], (w, x, y, z)


def draw(server: viser.ViserServer, shape: drawing.Drawing) -> None:
    """It replaces an earlier one of the same name."""
    name = f"/{'' if shape.frame == WORLD else shape.frame + '/'}{shape.group} {shape.name}"
    colour, opacity = _rgb(shape.rgba), None if shape.rgba[3] == 1 else shape.rgba[3]
    if shape.faces is None:
        segments = np.stack([shape.points[:-1], shape.points[1:]], axis=1)
        server.scene.add_line_segments(name, segments, colour, thickness=0.001)
    else:
        server.scene.add_mesh_simple(
            name, shape.points, shape.faces, color=colour, opacity=opacity, side="double", cast_shadow=False
        )


def draw_cell(server: viser.ViserServer, cell: Cell) -> dict[str, Any]:
    """Returns each structure's frame, by name."""
    scene = server.scene
    frames = {name: scene.add_frame(f"/{drawing.frame_of(name)}", show_axes=False) for name in cell.anatomy}
    for name, frame in frames.items():
        place(frame, cell.anatomy[name].pose)
    for shape in drawing.drawings(cell):
        draw(server, shape)
    centre = cell.tips(cell.start).mean(axis=0)
    server.initial_camera.look_at, server.initial_camera.position = centre, centre + np.array([0.0, -0.2, 0.07])
    server.initial_camera.near = 0.005
    return frames


class ArmView:
    def __init__(self, server: viser.ViserServer, arm: Arm, handle: Handle) -> None:
        self._arm, self._handle, scene = arm, handle, server.scene
        self._frames = {
            f: scene.add_frame(f"/arm {arm.name} {f}", show_axes=False) for f in {b.frame for b in arm.robot.bodies}
        }
        for k, body in enumerate(arm.robot.bodies):
            mesh, colour = body.capsule.surface, (60, 66, 74) if body.instrument else (226, 229, 233)
            scene.add_mesh_simple(
                f"/arm {arm.name} {body.frame}/{k}", mesh.vertices, mesh.faces, color=colour, cast_shadow=False
            )
        nowhere = np.zeros((1, 2, 3))
        self._ghost = scene.add_line_segments(f"/ghost {arm.name}", nowhere, (209, 73, 91), thickness=0.0015)
        self._gap = scene.add_line_segments(f"/gap {arm.name}", nowhere, (0, 0, 0), thickness=0.0015)
        self._gizmo = scene.add_transform_controls(
            f"/target {arm.name}", scale=HANDLE_M, line_width=5, disable_rotations=True, depth_test=False, visible=False
        )
        self._gizmo.on_update(self._on_drag)

    async def _on_drag(self, event: viser.TransformControlsEvent) -> None:
        self._handle.drag(np.array(event.target.position), event.client_id, released=event.phase == "end")

    def show(self, q: Floats, target: Floats, gap: Floats | None, warning: float) -> None:
        arm = self._arm
        for index, frame in self._frames.items():
            place(frame, arm.robot.chain.frame_pose(index, q))
        tip = arm.robot.tip_pose(q)[:3, 3]
        self._gizmo.visible = True
        if self._handle.target is None:
            self._gizmo.position = tip.round(5)
        ghost = drawing.ghost(arm, target)
        self._ghost.visible = ghost is not None and bool(np.linalg.norm(target - tip) > 0.001)
        self._gap.visible = gap is not None and warning > 0
        if ghost is not None:
            self._ghost.points = ghost[None].astype(np.float32)
        if gap is not None:
            self._gap.points = gap[None].astype(np.float32)
            self._gap.colors = np.array(_rgb(drawing.warning_colour(warning)), np.uint8)
