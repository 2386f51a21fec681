"""The default solver's formulas as Warp kernels. Contacts are found on the CPU, and a frame is one CUDA graph."""

from typing import Any

import numpy as np

from keyhole.portable import on_warp, warp, warp_device
from keyhole.tissue import mechanics
from keyhole.tissue.explicit import steps_for
from keyhole.tissue.model import Contacts, Solids

wp = warp()
wp.set_module_options({"enable_backward": False})
Numbers, Rows, Indices = wp.array(dtype=float), wp.array2d(dtype=float), wp.array2d(dtype=int)
push_cell, push_contact, move_node = map(on_warp, (mechanics.push_cell, mechanics.push_contact, mechanics.move_node))
CONTACT_BLOCK = 1024  # contacts are launched in multiples of this, so that few graphs are needed


@wp.kernel
def _push_cells(cells: Indices, materials: Rows, edges: Rows, ahead: Rows, momenta: Rows, dt: float) -> None:  # type: ignore[valid-type]
    push_cell(cells, materials, edges, ahead, momenta, wp.tid(), dt)


@wp.kernel
def _push_contacts(
    cells: Indices, pairs: Indices, shares: Rows, frames: Rows, moved: Rows, momenta: Rows, per_mass: Numbers, dt: float  # type: ignore[valid-type]
) -> None:  # fmt: skip
    k = wp.tid()
    if pairs[k, 0] >= 0:  # type: ignore[index]
        push_contact(cells, pairs, shares, frames, moved, momenta, per_mass, k, dt)


@wp.kernel
def _move_nodes(
    moved: Rows, ahead: Rows, momenta: Rows, loads: Rows, per_mass: Numbers, dt: float, next_dt: float  # type: ignore[valid-type]
) -> None:  # fmt: skip
    move_node(moved, ahead, momenta, loads, per_mass, wp.tid(), dt, next_dt)


class OnGpu:
    """All bodies take the same steps. Sums are atomic, so a GPU's runs differ in their last digits."""

    def __init__(self, solids: Solids, contacts: Contacts, device: str) -> None:
        self._solids, self._contacts, self._device = solids, contacts, warp_device(device)
        self._stream = wp.Stream(self._device) if self._device.is_cuda else None
        given = solids._asdict() | contacts._asdict()
        names = (
            "cells",
            "materials",
            "edges",
            "loads",
            "ahead",
            "per_mass",
            "moved",
            "momenta",
            "pairs",
            "shares",
            "frames",
        )
        self._there = {name: wp.array(given[name], device=self._device) for name in names}
        self._here = {name: wp.array(given[name], device="cpu", copy=False) for name in names}
        self._graphs: dict[tuple[int, int, float], Any] = {}
        self._rows = 0

    def _copy(
        self, to: dict[str, Any], source: dict[str, Any], nodes: tuple[str, ...], contacts: tuple[str, ...]
    ) -> None:
        for name in (*nodes, *contacts[: len(contacts) * bool(self._rows)]):
            count = source[name].size // len(self._contacts.pairs) * self._rows if name in contacts else 0
            wp.copy(to[name], source[name], count=count, stream=self._stream)

    def _launch(self, steps: int, dt: float) -> None:
        def launch(kernel: Any, count: int, *times_s: float) -> None:
            arrays = [self._there[argument.label] for argument in kernel.adj.args[: -len(times_s)]]
            wp.launch(kernel, count, [*arrays, *times_s], device=self._device, stream=self._stream, block_dim=64)

        launch(_move_nodes, len(self._solids.rest), 0.0, dt)
        for step in range(1, steps + 1):
            launch(_push_cells, len(self._solids.cells), dt)
            launch(_push_contacts, self._rows, dt)
            launch(_move_nodes, len(self._solids.rest), dt, dt * (step < steps))

    def begin(self, seconds: float) -> None:
        bodies, count = self._solids.bodies, int(self._contacts.count[0])
        bodies["still_s"] = 0
        steps = steps_for(float(bodies["squared_frequency"].max()), seconds)
        self._rows = min(-(-count // CONTACT_BLOCK) * CONTACT_BLOCK, len(self._contacts.pairs))
        self._contacts.pairs[count : self._rows] = np.int32(-1)
        self._copy(self._there, self._here, ("moved", "momenta", "per_mass"), ("pairs", "shares", "frames"))
        if self._stream is None:
            self._launch(steps, seconds / steps)
            return
        if (key := (steps, self._rows, seconds)) not in self._graphs:
            wp.load_module(__name__, device=self._device, block_dim=64)
            with wp.ScopedCapture(stream=self._stream) as capture:
                self._launch(steps, seconds / steps)
            self._graphs[key] = capture.graph
        wp.capture_launch(self._graphs[key], stream=self._stream)

    def end(self) -> None:
        self._copy(self._here, self._there, ("moved", "momenta"), ("frames",))
        if self._stream is not None:
            wp.synchronize_stream(self._stream)
