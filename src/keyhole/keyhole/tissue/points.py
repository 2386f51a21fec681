"""Where points of the tissue now are, for compiled code."""

from keyhole.compiled import Array, inner, kernel, small
from keyhole.float3 import at, unpacked
from keyhole.geometry.vectors import Vec, add, put_row, row
from keyhole.tissue.model import Skins, Solids


@small
def blend(cells: Array, cell: int, shares: Array, rows: Array) -> Vec:
    """The weighted sum of a cell's eight rows."""
    total = at(rows, cells[cell, 0]) * shares[0]
    for corner in range(1, 8):
        total += at(rows, cells[cell, corner]) * shares[corner]
    return unpacked(total)


@inner
def vertex_at(rest: Array, homes: Array, shares: Array, cells: Array, moved: Array, v: int) -> Vec:
    return add(row(rest, v), blend(cells, homes[v], shares[v], moved))


@small
def face_at(solids: Solids, skins: Skins, f: int) -> tuple[Vec, Vec, Vec]:
    rest, homes, shares, cells, moved = skins.rest, skins.homes, skins.shares, solids.cells, solids.moved
    return (
        vertex_at(rest, homes, shares, cells, moved, skins.faces[f, 0]),
        vertex_at(rest, homes, shares, cells, moved, skins.faces[f, 1]),
        vertex_at(rest, homes, shares, cells, moved, skins.faces[f, 2]),
    )


@kernel
def place_vertices(solids: Solids, skins: Skins, first: int, out: Array) -> None:
    rest, homes, shares, cells, moved = skins.rest, skins.homes, skins.shares, solids.cells, solids.moved
    for v in range(len(out)):
        put_row(out, v, vertex_at(rest, homes, shares, cells, moved, first + v))
