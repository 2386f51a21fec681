"""The verdict on an episode, from measured joints and exact geometry."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyhole.cell import Cell
from keyhole.episodes import exact
from keyhole.fixtures import port
from keyhole.fixtures.rules import Apart, Cone, Custom, Rule, Wall
from keyhole.geometry.poses import Floats
from keyhole.geometry.refining import volume_m3
from keyhole.geometry.shapes import Capsule, Plane
from keyhole.guard.records import FOLLOWING
from keyhole.loop.episode import Episode, Track, resampled
from keyhole.loop.tissue_log import TissueLog
from keyhole.robots.arm import Arm

VERSION = 1
ALLOWANCE_M = 0.0003  # a clearance may fall this far below its margin
NEAR_WALL_M = 0.001
SHOWN_SAMPLES = 2000
EVERY_STEP_UP_TO = 20_000  # in a longer run, steps that provably hold no new minimum are skipped
SKIP_PRECISION_M = 5e-6

Indices = NDArray[np.int64]


@dataclass
class Curve:
    """A distance at some of an arm's steps, which include the least."""

    t_s: Floats
    value_m: Floats
    margin_m: float


@dataclass
class ArmScore:
    port_error_m: Floats
    tips: Floats
    clearances: dict[str, Curve] = field(default_factory=dict)  # to each structure, while it was protected
    unguarded: dict[str, Curve] = field(default_factory=dict)  # the same for a shaft that went to the target
    gaps_m: dict[str, float] = field(default_factory=dict)  # the least room left by each other fixture


@dataclass
class Score:
    summary: dict[str, Any]  # what score.json holds
    arms: dict[str, ArmScore]


def score(cell: Cell, episode: Episode, whole: bool = True) -> Score:
    """Without `whole`, only what the verdict needs is measured."""
    failures = [f"fault at {t_s:.2f} s: {reason}" for t_s, reason in episode.faults]
    arms: dict[str, ArmScore] = {}
    for name, arm in cell.arms.items():
        track = episode.tracks[name]
        finite = np.isfinite(track.q).all(axis=1)
        if not finite.all():
            failures.append(f"{name}: {np.count_nonzero(~finite)} measured joint states are not finite")
            track.t_s, track.q = track.t_s[finite], track.q[finite]
        tips = exact.in_batches(lambda q: arm.robot.tip_pose(q)[:, :3, 3], track.q)  # noqa: B023
        arms[name] = ArmScore(exact.in_batches(partial(exact.port_errors_m, arm), track.q) * track.in_port(), tips)
        failures += _port_failures(arm, track, arms[name].port_error_m)
    for name, rules in cell.rules.items():
        failures += _measure_fixture(cell, episode, name, rules, arms, whole)
    soft = _tissue_summary(cell, episode.tissue, episode.began_s) if episode.tissue else {}
    failures += [f"at {e['t']:.2f} s {e['text']}" for e in soft.get("events", ()) if e["kind"] == "diverged"]
    times_s = [float(np.ptp(track.t_s)) for track in episode.tracks.values()]
    summary = {
        "version": VERSION,
        "passed": not failures,
        "failures": failures,
        "duration": max(times_s) if times_s else float(episode.tissue_times_s.max(initial=0.0)),
        "arms": {name: _summary(episode.tracks[name], result) for name, result in arms.items()},
        "step_time": _percentiles(episode.step_s),
        "latency": _percentiles(episode.latency_s),
        "slack_steps": episode.slack_steps,
        "rejected_steps": episode.rejected_steps,
    }
    return Score(summary | soft, arms)


def _tissue_summary(cell: Cell, log: TissueLog, began_s: float) -> dict[str, Any]:
    least, last = np.min([reading.least_volumes for reading in log.readings], axis=0), log.readings[-1]
    bodies = {
        name: {"pieces": int(last.pieces[b]), "volume": volume_m3(log.surfaces[name]), "least_cell_volume": least[b]}
        for b, name in enumerate(cell.tissue)
    }
    events = [
        {"t": round(t_s - began_s, 6), "kind": kind, "text": text}
        for reading in log.readings
        for t_s, kind, text in reading.events
    ]
    return {"tissue": bodies, "events": events}


def _soft_clearance(cell: Cell, episode: Episode, arm: Arm, name: str, in_force_s: Floats) -> Curve | None:
    """As the simulator measured it, from the measured joints to the live surface."""
    assert episode.tissue is not None
    t_s, column = episode.tissue_times_s, arm.index * len(cell.tissue) + list(cell.tissue).index(name)
    values = np.array([reading.clearances[column] for reading in episode.tissue.readings])
    after = in_force_s[np.minimum(np.searchsorted(in_force_s, t_s - 1e-6), len(in_force_s) - 1)]
    kept = (np.abs(after - t_s) < 5 * cell.period_s) & np.isfinite(values)
    return Curve(t_s[kept], values[kept], cell.margin_m(name)) if kept.any() else None


def at_start(cell: Cell) -> dict[str, Any]:
    """The summary of a run that has only its first instant."""
    nothing = np.empty(0), np.empty((0, 3)), np.empty(0, np.int8)
    return score(
        cell, Episode({n: Track(np.zeros(1), arm.start[None], *nothing) for n, arm in cell.arms.items()})
    ).summary


def _port_failures(arm: Arm, track: Track, error_m: Floats) -> Iterator[str]:
    if arm.port is None:
        return
    tilts = (
        exact.in_batches(lambda q: exact.tilts_rad(arm, q, port.axis(arm)), track.q)
        if arm.port.diameter
        else 0 * error_m
    )
    allowed_m = port.allowed_offset_m(arm, tilts * track.in_port())
    k = int((error_m - allowed_m).argmax())
    if error_m[k] > allowed_m[k]:
        yield (
            f"{arm.name}: port error {error_m[k] * 1e3:.2f} mm at {track.t_s[k]:.2f} s, "
            f"over the {max(allowed_m[k], 0) * 1e3:.2f} mm allowed"
        )


def _in_force(cell: Cell, episode: Episode, name: str, t_s: Floats) -> Indices:
    on = np.full(len(t_s), name in cell.active(cell.first_set))
    for began_s, fixture_set in episode.sets:
        if fixture_set in cell.spec.sets:
            on[t_s >= began_s] = name in cell.active(fixture_set)
    return np.flatnonzero(on)


def _measure_fixture(
    cell: Cell, episode: Episode, name: str, rules: list[Rule], results: dict[str, ArmScore], whole: bool
) -> Iterator[str]:
    for arm in cell.arms.values():
        track, result = episode.tracks[arm.name], results[arm.name]
        own, steps = [rule for rule in rules if rule.arm == arm.index], _in_force(cell, episode, name, track.t_s)
        if cell.binds_inside_only(name):
            steps = steps[track.in_port()[steps]]
        if not own or not len(steps):
            continue
        if name in cell.tissue and episode.tissue is not None:
            if (soft := _soft_clearance(cell, episode, arm, name, track.t_s[steps])) is None:
                continue
            result.clearances[name], t_s, gaps_m = soft, soft.t_s, soft.value_m - soft.margin_m
        elif name in cell.anatomy:
            wall = cell.anatomy[name].wall(arm)
            poses = partial(resampled, *episode.poses[name]) if name in episode.poses else lambda _: None
            curve = result.clearances[name] = _clearance(arm, track, steps, wall, poses, whole)
            if whole and (ghost := _unguarded(arm, track, wall, poses)):
                result.unguarded[name] = ghost
            t_s, gaps_m = curve.t_s, curve.value_m - curve.margin_m
        else:
            if not any(isinstance(rule, Apart) and rule.other_arm != arm.index for rule in own):
                steps = _where_it_moved(track.q, steps)
            t_s, gaps_m = track.t_s[steps], exact.in_batches(partial(_least_gaps_m, cell, episode, arm, own), steps)
            if np.isfinite(gaps_m).any():
                result.gaps_m[name] = float(gaps_m.min())
        k = int(gaps_m.argmin())
        if gaps_m[k] < -ALLOWANCE_M:
            started = ", where it began" if gaps_m[k] > gaps_m[0] - ALLOWANCE_M else ""
            what = name.removeprefix(f"{arm.name}: ").replace("port", "the port's tilt or depth")
            yield f"{arm.name}: {-gaps_m[k] * 1e3:.2f} mm inside the margin of {what} at {t_s[k]:.2f} s{started}"


def _where_it_moved(q: Floats, steps: Indices, stride_rad: float = 0.002) -> Indices:
    """One step for each `stride_rad` of joint travel. Between them a smooth gap dips by about a micrometre."""
    travel = np.cumsum(np.abs(np.diff(q[steps], axis=0, prepend=q[steps[:1]])).max(axis=1))
    return np.union1d(steps[np.unique(travel // stride_rad, return_index=True)[1]], steps[-1:])


def _least_gaps_m(cell: Cell, episode: Episode, arm: Arm, rules: list[Rule], steps: Indices) -> Floats:
    track, arms = episode.tracks[arm.name], list(cell.arms.values())
    q, least = track.q[steps], np.full(len(steps), math.inf)

    @cache
    def ends(index: int, body: int) -> tuple[Floats, Floats]:
        other, robot = episode.tracks[arms[index].name], arms[index].robot
        at = q if index == arm.index else resampled(other.t_s, other.q, track.t_s[steps])
        return robot.ends(robot.bodies[body], at)

    for rule in rules:
        if isinstance(rule, Wall):
            least = np.minimum(least, exact.clearances_m(arm, q, rule) - rule.margin_m)
        elif isinstance(rule, Cone):
            least = np.minimum(least, exact.cone_gaps_m(arm, q, rule))
        elif isinstance(rule, Apart):
            least = np.minimum(least, exact.apart_gaps_m(rule, arms, ends, least.min()))
        elif isinstance(rule, Custom):
            least = np.minimum(least, exact.custom_gaps_m(arm, q, rule))
    return least


def _clearance(
    arm: Arm, track: Track, steps: Indices, wall: Wall, poses: Callable[[Floats], Any], whole: bool
) -> Curve:
    def measure(chosen: Indices) -> Floats:
        return exact.clearances_m(arm, track.q[chosen], wall, poses(track.t_s[chosen]))

    if len(steps) <= (EVERY_STEP_UP_TO if whole else 1) or isinstance(wall.shape, Plane | Capsule):
        return Curve(track.t_s[steps], exact.in_batches(measure, steps), wall.margin_m)

    def axes(chosen: Indices) -> Floats:
        parts = exact.parts_in_wall(arm, track.q[chosen], wall, poses(track.t_s[chosen]))
        return np.stack([end for a, b, _ in parts for end in (a, b)], axis=1).astype(np.float32)

    radius_m = min(arm.robot.bodies[i].capsule.radius for i in arm.robot.instrument_bodies)
    known, values = exact.least_over_time(
        lambda k: exact.in_batches(measure, steps[k]) + radius_m, exact.in_batches(axes, steps), SKIP_PRECISION_M
    )
    return Curve(track.t_s[steps[known]], values - radius_m, wall.margin_m)


def shown_targets(track: Track) -> tuple[Floats, Floats]:
    """The times and positions of the targets, thinned for display."""
    given = np.flatnonzero((np.abs(track.targets) < 100).all(axis=1) & (track.states == FOLLOWING))
    given = given[:: max(1, len(given) // SHOWN_SAMPLES)]
    return track.request_t_s[given], track.targets[given]


def _unguarded(arm: Arm, track: Track, wall: Wall, poses: Callable[[Floats], Any]) -> Curve | None:
    t_s, tips = shown_targets(track)
    if not len(t_s):
        return None
    back = -arm.start_direction if arm.port is None else arm.port.xyz - tips
    base = tips + arm.shaft_length_m * back / np.maximum(np.linalg.norm(back, axis=-1, keepdims=True), 1e-12)
    a, b = (exact.into(wall.pose if (moved := poses(t_s)) is None else moved, end) for end in (base, tips))
    return Curve(t_s, exact.distances_m(wall.shape, a, b) - arm.robot.shaft.capsule.radius, wall.margin_m)


def _summary(track: Track, result: ArmScore) -> dict[str, Any]:
    near = np.zeros(len(track.t_s), bool)
    for curve in result.clearances.values():
        near |= np.interp(track.t_s, curve.t_s, curve.value_m, math.inf, math.inf) < curve.margin_m + NEAR_WALL_M
    # An intervention is a spell in which the target lies within a margin, and the tip stays out.
    t_s, _ = shown_targets(track)
    asked_in = np.zeros(len(t_s), bool)
    for curve in result.unguarded.values():
        asked_in |= curve.value_m < curve.margin_m - ALLOWANCE_M
    every_20_ms = np.unique(track.t_s // 0.02, return_index=True)[1]  # so that encoder noise adds no length
    return {
        "min_clearance": _least(result.clearances),
        "max_port_error": float(result.port_error_m.max()),
        "unguarded_min_clearance": _least(result.unguarded),
        "anatomy": {
            n: {"min_clearance": float(c.value_m.min()), "margin": c.margin_m} for n, c in result.clearances.items()
        },
        "fixtures": {name: {"min_gap": gap_m} for name, gap_m in result.gaps_m.items()},
        "path_length": float(np.linalg.norm(np.diff(result.tips[[*every_20_ms, -1]], axis=0), axis=1).sum()),
        "time_near_walls": float(np.diff(track.t_s)[near[1:]].sum()),
        "interventions": int(np.count_nonzero(np.diff(asked_in.astype(int), prepend=0) > 0)),
    }


def _least(curves: dict[str, Curve]) -> float | None:
    return min((float(curve.value_m.min()) for curve in curves.values()), default=None)


def _percentiles(seconds: Floats) -> dict[str, float] | None:
    if not len(seconds):
        return None
    return dict(zip(("p50", "p99", "max"), np.percentile(seconds, [50, 99, 100]).tolist(), strict=True))
