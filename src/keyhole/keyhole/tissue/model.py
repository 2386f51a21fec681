"""All of a cell's bodies in the flat arrays that compiled code reads. Each body has a range of each."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyhole.compiled import Array, record
from keyhole.geometry.refining import Indices, area_vectors
from keyhole.tissue import mechanics
from keyhole.tissue.body import Body
from keyhole.tissue.lattice import weights_at

MAX_CONTACTS = 40_000
SLEEP_S = 0.2  # a body that has been still this long costs nothing, until something comes near it
# From `squared_frequency` on, the fields are measured each frame. `at_rest` keeps its first value.
BODY = record(
    first_cell=int, end_cell=int, first_node=int, end_node=int, first_vertex=int, end_vertex=int,
    size=float, damping=float, friction=float, squared_frequency=float, at_rest=float, least_volume=float,
    inverted=int, island=int, still_s=float, softening=float,
)  # fmt: skip
PIECE = record(body=int, anchored=bool, lost=bool, mass=float, low=3, high=3)
# The faces of one cell that look one way. The middle of the first, its probe, stands for them against all but tools.
PATCH = record(
    first=int, end=int, cell=int, body=int, piece=int, rest=3, shares=(np.float32, 8),
    at=3, travel=3, reach=float, partner=int, next=int,
)  # fmt: skip
# What a patch keeps of its contact with one thing from frame to frame.
TOUCH = record(frame=int, slack=float, firming=float, born=bool, stretch=3)
CONTACT = record(patch=int, slot=int, point=3)


class Solids(NamedTuple):
    """Vectors are float32 of shape (n, 4), and `moved` is from `rest`. `mechanics` describes the rows."""

    bodies: Array
    pieces: Array
    cells: Array
    materials: Array
    edges: Array
    rest: Array
    node_pieces: Array
    per_mass: Array  # zero where a node is fixed
    loads: Array
    moved: Array
    ahead: Array
    momenta: Array


class Skins(NamedTuple):
    rest: Array
    homes: Array
    shares: Array
    faces: Array  # in the order of their patches
    corners: Array  # of each face, in the coordinates of its patch's cell
    patches: Array
    touches: Array  # (patches, slots)
    buckets: Array


class Contacts(NamedTuple):
    """The first `count[0]` rows are this frame's. `count[1]` is how many found no room."""

    count: Array
    about: Array
    pairs: Array
    shares: Array
    frames: Array
    crowding: Array  # for each node, the sum of its shares


def vectors(values: Array) -> NDArray[np.float32]:
    return np.pad(np.ascontiguousarray(values, np.float32), ((0, 0), (0, 1)))


def _firsts(counts: Iterable[int]) -> Indices:
    return np.cumsum([0, *counts])


def solids_of(bodies: Sequence[Body], gravity: float) -> Solids:
    rows, lattices = np.zeros(len(bodies), BODY), [body.lattice for body in bodies]
    counts = {"cell": [len(x.cells) for x in lattices], "node": [len(x.nodes) for x in lattices]}
    for name, each in (counts | {"vertex": [len(body.homes) for body in bodies]}).items():
        rows[f"first_{name}"], rows[f"end_{name}"] = _firsts(each)[:-1], _firsts(each)[1:]
    rows["size"], rows["least_volume"] = [lattice.sizes_m.max() for lattice in lattices], 1
    rows["damping"], rows["friction"] = np.transpose([(body.spec.damping, body.spec.friction) for body in bodies])
    piece_counts = [lattice.pieces.max() + 1 for lattice in lattices]
    node_pieces = np.concatenate([x.pieces + first for x, first in zip(lattices, _firsts(piece_counts), strict=False)])
    fixed, masses = np.concatenate([b.fixed for b in bodies]), np.concatenate([b.masses_kg for b in bodies])
    pieces = np.zeros(sum(piece_counts), PIECE)
    pieces["body"], pieces["mass"] = np.repeat(np.arange(len(bodies)), piece_counts), np.bincount(node_pieces, masses)
    pieces["anchored"][node_pieces[fixed]] = True
    cells = [
        np.column_stack([lattice.cells + first, np.full(len(lattice.cells), 3 * b)])
        for b, (lattice, first) in enumerate(zip(lattices, rows["first_node"], strict=True))
    ]
    return Solids(
        rows,
        pieces,
        np.vstack(cells).astype(np.int32),
        np.vstack([body.materials() for body in bodies]).astype(np.float32),
        vectors(np.vstack([4 * lattice.edges for lattice in lattices])),
        np.ascontiguousarray(np.vstack([lattice.nodes for lattice in lattices])),
        node_pieces,
        (~fixed / masses).astype(np.float32),
        vectors(np.vstack([body.loads_n(gravity) for body in bodies])),
        *np.zeros((3, len(masses), 4), np.float32),
    )


def _patches(body: Body) -> tuple[Indices, Array, Array]:
    """One body's faces in order, their corners, and their patches."""
    lattice, skin, areas = body.lattice, body.skin, area_vectors(body.skin)
    sizes = np.linalg.norm(areas, axis=1)
    real = sizes > 1e-14
    faces, areas, sizes = skin.faces[real], areas[real], sizes[real]
    middles, choices = skin.vertices[faces].mean(axis=1), body.homes[faces]
    nearest = np.abs(lattice.local(middles[:, None], choices)).max(axis=2).argmin(axis=1)
    cells, facing = choices[np.arange(len(faces)), nearest], areas @ lattice.edges.T / lattice.sizes_m
    keys = 6 * cells + np.hstack([facing, -facing]).argmax(axis=1)
    _, patch, counts = np.unique(keys, return_inverse=True, return_counts=True)
    centres = np.column_stack([np.bincount(patch, sizes * x) for x in middles.T]) / np.bincount(patch, sizes)[:, None]
    # Each patch begins with its probe: a face near its middle, and large enough to have a true normal.
    order = np.lexsort(
        ((np.linalg.norm(middles - centres[patch], axis=1) + 0.2 * lattice.sizes_m.max()) / sizes, patch)
    )
    faces, cells, middles = faces[order], cells[order], middles[order]
    patches, firsts = np.zeros(len(counts), PATCH), _firsts(counts)
    patches["first"], patches["end"], patches["cell"] = firsts[:-1], firsts[1:], cells[firsts[:-1]]
    patches["rest"], patches["partner"] = middles[firsts[:-1]], -1
    patches["shares"] = weights_at(lattice.local(patches["rest"], patches["cell"]))
    return faces, lattice.local(skin.vertices[faces], cells[:, None]), patches


def skins_of(bodies: Sequence[Body], solids: Solids, slots: int) -> Skins:
    faces, corners, parts = map(list, zip(*map(_patches, bodies), strict=True))
    for b, (part, first_face) in enumerate(zip(parts, _firsts([len(f) for f in faces]), strict=False)):
        part["body"], faces[b] = b, faces[b] + solids.bodies["first_vertex"][b]
        for key, first in (("first", first_face), ("end", first_face), ("cell", solids.bodies["first_cell"][b])):
            part[key] += first
    patches = np.concatenate(parts, dtype=PATCH)
    patches["piece"] = solids.node_pieces[solids.cells[patches["cell"], 0]]
    touches = np.zeros((len(patches), slots), TOUCH)
    touches["frame"] = -2
    shares = [weights_at(body.lattice.local(body.skin.vertices, body.homes)) for body in bodies]
    return Skins(
        np.vstack([body.skin.vertices for body in bodies]),
        np.concatenate([body.homes + first for body, first in zip(bodies, solids.bodies["first_cell"], strict=True)]),
        np.vstack(shares).astype(np.float32),
        np.vstack(faces),
        np.vstack(corners),
        patches,
        touches,
        np.zeros(1 << (len(patches)).bit_length(), np.int32),
    )


def room_for_contacts(solids: Solids, skins: Skins) -> Contacts:
    room = min(2 * len(skins.patches) + 4000, MAX_CONTACTS)
    return Contacts(
        np.zeros(2, np.int64),
        np.zeros(room, CONTACT),
        np.zeros((room, 2), np.int32),
        np.zeros((room, mechanics.SHARE_WIDTH), np.float32),
        np.zeros((room * mechanics.FRAME_ROWS, 4), np.float32),
        np.zeros(len(solids.rest)),
    )
