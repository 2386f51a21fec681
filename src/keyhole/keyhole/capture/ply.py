"""An organ as a PLY file, in which every vertex says whether it was seen."""

import numpy as np

from keyhole.capture.organs import Organ
from keyhole.capture.pictures import MODELLED

HEADER = """ply
format binary_little_endian 1.0
comment Keyhole organ, version 1. Metres, in the camera's optical frame.
comment A vertex with modelled = 1 was not measured.
element vertex {vertices}
property float x
property float y
property float z
property uchar red
property uchar green
property uchar blue
property uchar modelled
element face {faces}
property list uchar int vertex_indices
end_header
"""


def ply(organ: Organ) -> bytes:
    vertices = np.empty(len(organ.mesh.vertices), [("xyz", "<f4", 3), ("rgb", "u1", 3), ("modelled", "u1")])
    vertices["xyz"], vertices["modelled"] = organ.mesh.vertices, organ.modelled
    vertices["rgb"] = np.where(organ.modelled[:, None], MODELLED, organ.colours)
    faces = np.empty(len(organ.mesh.faces), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, organ.mesh.faces
    return HEADER.format(vertices=len(vertices), faces=len(faces)).encode() + vertices.tobytes() + faces.tobytes()
