"""Writing a twin's folder."""

import json
from pathlib import Path

import numpy as np
import trimesh

from keyhole.endovascular.twin_building import Built
from keyhole.endovascular.twin_files import MANIFEST
from keyhole.endovascular.volume import PRESETS
from keyhole.geometry.poses import pose
from keyhole.spec.reading import yaml_text

ARTIFACTS = {
    "attenuation_volume": "mu_volume.npy",
    "hu_volume": "hu_volume.npy",
    "volume_metadata": "metadata.json",
    "vessel_mask": "vessel_mask.npy",
    "centerline_points": "centerline_points_mm.npy",
    "centerline_edges": "centerline_edges.npy",
    "centerline_radii": "centerline_radii_mm.npy",
    # Keyhole's own:
    "branches": "branches.yaml",
    "lumen_field": "lumen_field.npy",
    "lumen_surface": "lumen.ply",
}


def write_twin(built: Built, out: Path) -> Path:
    """The manifest goes last, so that an interrupted build leaves no twin. Returns its path."""
    twin, ct, line = built.twin, built.hounsfield, built.twin.centreline
    mu, knots = twin.make_attenuation().values, PRESETS[built.preset]
    arrays = {
        "attenuation_volume": mu,
        "hu_volume": ct.values,
        "vessel_mask": built.mask.values.view(np.uint8),
        "centerline_points": (line.points * 1000).astype(np.float32),
        "centerline_edges": line.edges,
        "centerline_radii": (line.radii * 1000).astype(np.float32),
        "lumen_field": np.minimum(twin.lumen.grid * 1e6 + 0.5, 65535).astype(np.uint16),
    }
    for key, array in arrays.items():
        np.save(out / ARTIFACTS[key], array)
    wall = twin.lumen.surface
    trimesh.Trimesh(wall.vertices, wall.faces, process=False).export(out / ARTIFACTS["lumen_surface"])
    origin_mm, spacing_mm = (ct.origin * 1000).round(6), (ct.spacing * 1000).round(7)
    curve = {"preset": built.preset, "hu_min": knots[0][0], "hu_max": knots[-1][0]}
    curve |= {"mu_min": knots[0][1], "mu_max": knots[-1][1]} | ({"control_points": knots} if len(knots) > 2 else {})
    metadata = {
        "shape_zyx": mu.shape,
        "spacing_zyx_mm": spacing_mm[::-1].tolist(),
        "origin_xyz_mm": origin_mm.tolist(),
        "hu_range": [float(ct.values.min()), float(ct.values.max())],
        "mu_range": [float(mu.min()), float(mu.max())],
        "source": twin.name,
        "anatomical_frame": "LPS",
        "source_orientation": built.orientation,
        "direction_row_major_3x3": np.eye(3).ravel().tolist(),
        "hu_to_mu": curve,
    }
    branches = {"version": 1, "access": twin.access, "goals": list(twin.goals), "ends": line.ends}
    branches |= {"trunk": list(twin.body_m), "lumen_origin": twin.lumen.origin.tolist()}
    manifest = {
        "schema_version": 1,
        "patient_id": twin.name,
        "coordinate_frame": "DICOM_LPS",
        "artifacts": ARTIFACTS,
        "transforms": {
            "voxel_to_patient_mm": (pose(origin_mm) @ np.diag([*spacing_mm, 1])).tolist(),
            "world_from_patient_m": twin.world_from_patient.tolist(),
        },
    }
    (out / ARTIFACTS["volume_metadata"]).write_text(json.dumps(metadata, indent=2), encoding="utf-8")
    (out / ARTIFACTS["branches"]).write_text(yaml_text(branches), encoding="utf-8")
    (out / MANIFEST).write_text(yaml_text(manifest), encoding="utf-8")
    return out / MANIFEST
