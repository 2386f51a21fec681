"""`keyhole navigate`."""

from argparse import Namespace

from keyhole.cli.output import Result, aligned, say
from keyhole.episodes import catheter_score
from keyhole.loop import catheter_plan, catheter_traces, isolation, starter
from keyhole.loop.results import note_crashes


def navigate(options: Namespace) -> Result:
    with_ros = options.ros or options.record != "none" or options.mode in ("teleop", "lockstep")
    if with_ros:
        starter.require_ros()
        environment = isolation.isolated_environment(isolation.claim_domain(options.domain))
    wishes = (options.mode, options.episodes, options.seed, options.script, options.duration)
    run = catheter_plan.plan(options.cell, catheter_plan.changes(vars(options)), options.out, *wishes)
    if with_ros:
        say(f"Simulating in ROS_DOMAIN_ID={environment['ROS_DOMAIN_ID']}, on loopback only. Ctrl-C stops it.")
        problems = starter.run_graph(catheter_plan.nodes(run, options.record, options.console_host), environment)
        note_crashes(run.out, problems)
        if not (run.out / catheter_traces.FOLDER).is_dir():
            failed = {"version": catheter_score.VERSION, "passed": False, "failures": problems, "episodes": 0}
            return Result(failed, "\n".join([*problems, "No episode began."]), False)
        score = catheter_score.score_graph(run)
    else:
        score = catheter_score.run_and_score(run, say)
    lines = [aligned(catheter_score.table(score)), catheter_score.headline(score), *score["failures"]]
    return Result(score, "\n".join([*lines, f"Report: {run.out / 'report.html'}"]), score["passed"])
