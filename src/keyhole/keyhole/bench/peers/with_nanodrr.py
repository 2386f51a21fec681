"""nanodrr, at its default of 500 samples a ray, on one thread or on the GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from nanodrr.data import Subject
from nanodrr.drr import render

from keyhole.endovascular.view import View
from keyhole.endovascular.volume import Volume
from keyhole.geometry.poses import pose

CPU_RAYS = 256 * 256  # at a time: a megapixel at once would take 8 GB, and longer


class Nanodrr:
    def __init__(self, volume: Volume, device: str) -> None:
        torch.set_num_threads(1)
        self._device = device
        to_world = pose(volume.origin * 1000) @ np.diag([*volume.spacing * 1000, 1])
        to_grid = pose(1 / volume.counts - 1) @ np.diag([*2 / volume.counts, 1])
        image, label = torch.from_numpy(volume.values)[None, None], torch.zeros(1, 1, 1, 1, 1)
        a, b, c, d = map(self._tensor, (to_world, np.linalg.inv(to_world), to_grid, volume.centre * 1000))
        self._subject = Subject(image, label, a, b, c, d, max_label=0, convert_to_mu=False).to(device)

    def _tensor(self, values: object) -> torch.Tensor:
        return torch.tensor(np.asarray(values), dtype=torch.float32, device=self._device)

    def prepared(self, views: Sequence[View]) -> list[tuple[Any, ...]]:
        """The arguments of each call, which are made outside the timing."""
        size, focal = views[0].size, views[0].focal_px
        rows = min(size, CPU_RAYS // size) if self._device == "cpu" else size
        poses = np.tile(np.eye(4), (len(views), 1, 1))
        poses[:, :3, :3], poses[:, :3, 3] = [view.axes.T for view in views], [view.source * 1000 for view in views]
        distances = self._tensor([view.source_to_detector_m * 1000 for view in views])
        cameras = [[[focal, 0, size / 2], [0, focal, size / 2 - top], [0, 0, 1]] for top in range(0, size, rows)]
        inverses = [self._tensor([np.linalg.inv(np.array(camera))] * len(views)) for camera in cameras]
        return [(self._subject, inverse, self._tensor(poses), distances, rows, size) for inverse in inverses]

    def __call__(self, calls: list[tuple[Any, ...]]) -> torch.Tensor:
        with torch.no_grad():
            bands = [render(*arguments)[:, 0] for arguments in calls]
        if self._device != "cpu":
            torch.cuda.synchronize()
        return bands[0] if len(bands) == 1 else torch.cat(bands, dim=1)
