"""The score and report of a catheter run."""

import base64
import io
import json
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from keyhole.endovascular.channels import RATE_HZ
from keyhole.endovascular.navigation import STEPS_PER_FRAME, Navigation
from keyhole.episodes.catheter_wall import WallGauge
from keyhole.episodes.page import millimetres, page
from keyhole.geometry.poses import Floats
from keyhole.loop.catheter_plan import PACE, CatheterPlan
from keyhole.loop.catheter_session import Session
from keyhole.loop.results import CRASHES

VERSION = 1
MAX_PENETRATION_M = 0.0002
MAX_DEVIATION_M = 0.001
MIN_ARRIVING = 0.95
MIN_CHANGE = 0.002  # of the attenuation channel, on average, over a sweep of the C-arm
PICTURES, LISTED = 6, 200


class _Watch:
    """One episode, as it goes."""

    def __init__(self, episode: Navigation, gauge: WallGauge) -> None:
        self._gauge, self._shapes, self._depth_m, self._first = gauge, list[Floats](), 0.0, episode.frame().attenuation

    def see(self, episode: Navigation, last: bool) -> None:
        self._shapes.append(episode.nodes_in_patient)
        if last or len(self._shapes) == 1000:
            self._depth_m = max(self._depth_m, self._gauge.penetration_m(self._shapes, episode.spec.radius))
            self._shapes.clear()

    def summary(self, episode: Navigation) -> dict[str, Any]:
        dose = episode.dose
        return {
            "seed": episode.seed,
            "patient": episode.twin.name,
            "goal": episode.route.goal,
            "arrived": episode.arrived,
            "steps": episode.steps,
            "remaining": episode.remaining_m,
            "max_penetration": self._depth_m,
            "max_wall_force": episode.max_wall_force_n,
            "image_change": float(np.abs(episode.frame().attenuation - self._first).mean()),
            "dose": {"kerma": dose.kerma_gy, "area_product": dose.area_product_gy_m2, "time": dose.time_s},
        }


def _picture(episode: Navigation) -> str:
    """The last instant as it was shown, and with contrast and the route."""
    shown, look = episode.frame().image, episode.carm.look
    episode.carm.look = replace(look, view="contrast")
    guided, episode.carm.look = episode.frame().annotated(episode.route.points, episode.spec.arrival), look
    pair, data = Image.fromarray(np.hstack([np.dstack([shown] * 3), guided])), io.BytesIO()
    pair.thumbnail((1400, 700))
    pair.save(data, "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(data.getvalue()).decode()


def run_and_score(run: CatheterPlan, progress: Callable[[str], None]) -> dict[str, Any]:
    """In this process, as fast as it goes, with a frame of each plane at 15 Hz. The scoring itself is not timed."""
    return _scored(run, Session(run), True, progress)


def score_graph(run: CatheterPlan) -> dict[str, Any]:
    """What a ROS graph did. Its traces are run again, which gives the rod's whole shape at every step."""
    again = replace(run, mode="replay", script=run.out, duration_s=None, episodes=len(list(run.out.glob("traces/*"))))
    return _scored(run, Session(again, traced=False), False, lambda text: None)


def _scored(run: CatheterPlan, session: Session, timed: bool, progress: Callable[[str], None]) -> dict[str, Any]:
    results, sections, seconds, measured = list[dict[str, Any]](), list[Any](), 0.0, None
    if timed:
        session.warm_up()
    while True:
        episode = session.episode
        if episode.steps == 0:
            if measured is None or measured[0] is not episode.twin:
                measured = episode.twin, WallGauge(episode.twin.lumen)
            watch = _Watch(episode, measured[1])
        watch.see(episode, session.ended)
        if session.ended:
            results.append(watch.summary(episode))
            outcome = f"arrived in {episode.time_s:.1f} s" if episode.arrived else "did not arrive"
            progress(words := f"Episode {session.number}: {episode.twin.name}, to {episode.route.goal}: {outcome}")
            if len(sections) < PICTURES:
                sections.append(
                    (words, "The last frame, and the same with contrast and the route.", [_picture(episode)])
                )
        if session.finished:
            break
        began_s = time.perf_counter()
        session.step()
        for plane in range(episode.carm.planes * (timed and session.episode.steps % STEPS_PER_FRAME == 0)):
            session.episode.frame(plane)
        seconds += time.perf_counter() - began_s
    session.close()
    pace = {"realtime_factor": session.ticks / RATE_HZ / max(seconds, 1e-9)} if timed else {"realtime_factor": None}
    if not timed and (run.out / PACE).exists():
        pace = json.loads((run.out / PACE).read_text(encoding="utf-8"))
    deviation_m = max(session.deviation_m, pace.get("replay_deviation") or 0.0)
    return _conclude(run, results, sections, pace | {"replay_deviation": deviation_m})


def _conclude(
    run: CatheterPlan, results: list[dict[str, Any]], sections: list[Any], more: dict[str, Any]
) -> dict[str, Any]:
    validating = run.mode == "validate_fluoroscopy"
    successes = sum(one["image_change"] > MIN_CHANGE if validating else one["arrived"] for one in results)
    depth_m, crashes = max(one["max_penetration"] for one in results), run.out / CRASHES
    failures = crashes.read_text(encoding="utf-8").splitlines() if crashes.exists() else []
    if depth_m > MAX_PENETRATION_M:
        failures.append(f"the catheter went {millimetres(depth_m)} into the wall")
    if validating and successes < len(results):
        failures.append("moving the C-arm did not change the image")
    if run.mode == "demo" and run.duration_s is None and successes < MIN_ARRIVING * run.episodes:
        failures.append(f"the expert arrived in {successes} of {run.episodes} episodes")
    if more["replay_deviation"] > MAX_DEVIATION_M:
        failures.append(f"the tip strayed {millimetres(more['replay_deviation'])} from its recording")
    score = {"version": VERSION, "passed": not failures, "failures": failures, "mode": run.mode, "arms": {}}
    score |= {"episodes": len(results), "successes": successes, "max_penetration": depth_m, **more}
    score |= {"out": str(run.out), "results": results}
    (run.out / "score.json").write_text(json.dumps(score, indent=2), encoding="utf-8")
    looks = {"tone": "bad" if failures else "good", "problems": failures}
    report = page(headline(score), "Doses are estimates from an assumed rate.", table(score), sections, **looks)
    (run.out / "report.html").write_text(report, encoding="utf-8")
    return score


def headline(score: dict[str, Any]) -> str:
    what = "changed the image" if score["mode"] == "validate_fluoroscopy" else "arrived"
    pace = f", at {score['realtime_factor']:.2f} × real time" if score["realtime_factor"] else ""
    return f"{score['successes']} of {score['episodes']} episodes {what}{pace}"


def table(score: dict[str, Any]) -> list[list[str]]:
    return [["Goal", "Seed", "Arrived", "Time", "To go", "Into the wall", "Wall force", "Kerma", "Dose × area"]] + [
        [
            *(one["goal"], str(one["seed"]), "yes" if one["arrived"] else "no", f"{one['steps'] / RATE_HZ:.1f} s"),
            *(millimetres(one["remaining"], 0), millimetres(one["max_penetration"], 3)),
            *(f"{one['max_wall_force']:.2f} N", f"{one['dose']['kerma'] * 1e3:.1f} mGy"),
            f"{one['dose']['area_product'] * 1e4:.2f} Gy cm²",
        ]
        for one in score["results"][:LISTED]
    ]
