"""Surface and volume meshes from users' files. Each library is imported only for its own formats."""

import contextlib
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyhole.errors import InputError, require_file
from keyhole.geometry.poses import Floats
from keyhole.geometry.shapes import Mesh, unique_rows
from keyhole.spec.values import METRES_PER_UNIT

MAX_BYTES = 1_000_000_000
MAX_FACES = 10_000_000
# The longest side of a structure's bounding box: from a small lymph node to a whole body.
SMALLEST_M, LARGEST_M = 0.002, 2.0

_STL_FACE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])

Arrays = tuple[Floats, NDArray[np.int64]]


def load_mesh(path: Path, units: str | None) -> Mesh:
    """The file's triangles in metres. Without `units` it must already be in metres."""
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        known = ", ".join([*_READERS, ".nii", ".nii.gz", ".nrrd"])
        raise InputError(f"{path}: unknown kind of anatomy file; known: {known}")
    require_file(path, MAX_BYTES)
    try:
        vertices, faces = reader(path)
    except InputError:
        raise
    except Exception as error:  # the readers raise whatever their parser meets
        cause = str(error) or type(error).__name__
        raise InputError(f"{path}: cannot be read; it may be truncated or damaged: {cause}") from None
    if len(faces) == 0:
        raise InputError(f"{path}: holds no faces; it is truncated, damaged or only points")
    _limit(path, len(faces))
    if faces.min() < 0 or faces.max() >= len(vertices):
        raise InputError(f"{path}: a face names a vertex that is missing; the file is truncated or damaged")
    if not np.isfinite(vertices).all():
        raise InputError(f"{path}: a vertex has a non-finite coordinate")
    used = np.zeros(len(vertices), bool)
    used[faces] = True
    if not used.all():
        vertices, faces = vertices[used], (np.cumsum(used) - 1)[faces]
    check_size(path, float(max(map(np.ptp, vertices.T))), units or "m")
    return Mesh(vertices * METRES_PER_UNIT[units or "m"], faces)


def _limit(path: Path, faces: int) -> None:
    if faces > MAX_FACES:
        raise InputError(f"{path}: {faces:,} faces is over the limit of {MAX_FACES:,}")


def check_size(path: Path, size: float, units: str) -> None:
    """Refuse a size, in the file's own numbers, that no anatomy has in these units."""
    fitting = [name for name, metres in METRES_PER_UNIT.items() if SMALLEST_M <= size * metres <= LARGEST_M]
    if units not in fitting:
        advice = " or ".join(f"`units: {name}` ({size * METRES_PER_UNIT[name] * 1e3:.4g} mm)" for name in fitting)
        raise InputError(
            f"{path}: with units {units} it is {size * METRES_PER_UNIT[units]:.4g} m across, a size that no "
            f"anatomy has; {advice + ' would fit' if fitting else 'none of the units m, cm and mm would fit'}"
        )


def _joined(parts: list[Arrays]) -> Arrays:
    offsets = np.cumsum([0, *(len(vertices) for vertices, _ in parts)])
    vertices = [np.empty((0, 3)), *(points for points, _ in parts)]
    faces = [np.empty((0, 3), np.int64), *(part[1] + offset for part, offset in zip(parts, offsets, strict=False))]
    return np.concatenate(vertices, dtype=np.float64), np.concatenate(faces, dtype=np.int64)


def _read_stl(path: Path) -> Arrays:
    """A binary file is one array, and importing trimesh takes longer than reading a million faces of it."""
    declared = np.fromfile(path, "<u4", 1, offset=min(80, path.stat().st_size)).tolist()
    if not declared or path.stat().st_size != 84 + _STL_FACE.itemsize * declared[0]:
        return _with_trimesh(path)
    _limit(path, declared[0])
    vertices = np.fromfile(path, _STL_FACE, offset=84)["corners"].astype(np.float64).reshape(-1, 3)
    return vertices, np.arange(len(vertices)).reshape(-1, 3)


def _with_trimesh(path: Path) -> Arrays:
    import trimesh

    kind = path.suffix.lower()[1:]
    with path.open("rb") as file:
        declared = re.search(rb"element face (\d{1,18})", file.read(4096)) if kind == "ply" else None
        _limit(path, int(declared[1]) if declared else 0)
        file.seek(0)
        scene = trimesh.load_scene(file, file_type=kind, process=False, skip_materials=True, maintain_order=True)
    meshes = [part for part in scene.geometry.values() if isinstance(part, trimesh.Trimesh)]
    vertices, faces = _joined([(np.asarray(part.vertices), np.asarray(part.faces)) for part in meshes])
    # trimesh returns what it could read of a text file that ends early, and a hole is not guarded.
    if kind == "ply" and meshes:
        for name, element in meshes[0].metadata["_ply_raw"].items():
            data = element.get("data", [])
            columns = data.values() if isinstance(data, dict) else [data]
            if element["length"] > 1 and any(len(column) < element["length"] for column in columns):
                raise ValueError(f"it declares {element['length']} of {name} and holds fewer")
    if kind == "obj" and len(faces):
        _require_whole_obj(path, vertices, faces)
    return vertices, faces


def _require_whole_obj(path: Path, vertices: Floats, faces: NDArray[np.int64]) -> None:
    """OBJ declares no counts. A file that lost its end has lost the faces of some of its vertices."""
    first, index = unique_rows(vertices)
    unused = len(first) - np.count_nonzero(np.bincount(index[faces].ravel()))
    last = path.read_bytes()[-4096:].rstrip(b" \t").rsplit(b"\n", 1)[-1].split()
    cut_in_a_face = last[:1] == [b"f"] and (len(last) < 4 or last[-1].count(b"/") < last[1].count(b"/"))
    if cut_in_a_face:
        raise ValueError("its last face is incomplete")
    if unused > 0.01 * len(vertices) and Mesh(vertices, faces).open_edges:
        raise ValueError(f"its surface is open and {unused} of its vertices are in no face")


def _with_vtk(path: Path) -> Arrays:
    from vtkmodules import vtkCommonCore, vtkFiltersCore, vtkFiltersGeometry, vtkIOLegacy, vtkIOXML
    from vtkmodules.util.numpy_support import vtk_to_numpy

    legacy = path.suffix.lower() == ".vtk"
    reader: Any = vtkIOLegacy.vtkDataSetReader() if legacy else vtkIOXML.vtkXMLGenericDataObjectReader()
    reader.SetFileName(str(path))
    # VTK reports a damaged file only as text in its output window, and carries on.
    window, messages = vtkCommonCore.vtkOutputWindow.GetInstance(), vtkCommonCore.vtkStringOutputWindow()
    vtkCommonCore.vtkOutputWindow.SetInstance(messages)
    vtkCommonCore.vtkLogger.SetStderrVerbosity(vtkCommonCore.vtkLogger.VERBOSITY_OFF)
    try:
        reader.Update()
    finally:
        vtkCommonCore.vtkOutputWindow.SetInstance(window)
    if messages.GetOutput().strip():
        raise ValueError(messages.GetOutput().strip().split("\n\n")[0].splitlines()[-1].split("): ")[-1])
    boundary, triangles = vtkFiltersGeometry.vtkDataSetSurfaceFilter(), vtkFiltersCore.vtkTriangleFilter()
    boundary.SetInputData(reader.GetOutputDataObject(0))
    triangles.SetInputConnection(boundary.GetOutputPort())
    triangles.Update()
    surface = triangles.GetOutput()
    if surface.GetNumberOfPolys() == 0:
        return _joined([])
    faces = vtk_to_numpy(surface.GetPolys().GetConnectivityArray()).reshape(-1, 3)
    return _joined([(vtk_to_numpy(surface.GetPoints().GetData()), faces)])


def _read_gmsh_1(path: Path) -> Any:
    """SOFA's meshes are still in this format, which meshio does not read."""
    import meshio

    found = re.fullmatch(r"\$NOD\s+\d+(.*)\$ENDNOD\s+\$ELM\s+\d+(.*)\$ENDELM\s*", path.read_text("ascii"), re.DOTALL)
    if found is None:
        raise ValueError("a section has no end")
    nodes, rows = np.loadtxt(io.StringIO(found[1]), ndmin=2), [line.split() for line in found[2].strip().splitlines()]
    index, kinds = {int(tag): k for k, tag in enumerate(nodes[:, 0])}, meshio.gmsh.gmsh_to_meshio_type
    cells = [
        (kinds[int(kind)], [[index[int(tag)] for tag in row[5:]] for row in rows if row[1] == kind])
        for kind in sorted({row[1] for row in rows})
    ]
    return meshio.Mesh(nodes[:, 1:], cells)


def _with_meshio(path: Path) -> Arrays:
    import meshio

    with path.open("rb") as file, contextlib.redirect_stderr(io.StringIO()) as warnings:
        mesh = _read_gmsh_1(path) if file.read(4) == b"$NOD" else meshio.gmsh.read(path)
    if "not closed" in warnings.getvalue():
        raise ValueError("a section has no end")
    faces = [block.data[:, :3] for block in mesh.cells if block.type.startswith("triangle")]
    tetrahedra = [block.data[:, :4] for block in mesh.cells if block.type.startswith("tetra")]
    others = {block.type for block in mesh.cells if block.dim > 1 and not block.type.startswith(("tri", "tet"))}
    if others:
        raise ValueError(f"it has {', '.join(others)} elements; save it as VTK, or with tetrahedra")
    if tetrahedra:
        sides = np.vstack(tetrahedra)[:, [[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]]].reshape(-1, 3)
        first, index = unique_rows(np.sort(sides))
        boundary = sides[first[np.bincount(index) == 1]]
        # Triangles that repeat a side of a tetrahedron add nothing; any other is a surface of its own.
        every = np.vstack([sides, *faces])
        first, _ = unique_rows(np.sort(every))
        faces = [boundary, every[first[first >= len(sides)]]]
    return _joined([(mesh.points, np.vstack(faces))] if faces else [])


_READERS: dict[str, Callable[[Path], Arrays]] = {
    ".stl": _read_stl,
    **dict.fromkeys((".obj", ".ply"), _with_trimesh),
    **dict.fromkeys((".vtk", ".vtp", ".vtu"), _with_vtk),
    ".msh": _with_meshio,
}
