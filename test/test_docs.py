"""The manual's commands, programs, cells and links, read from its pages."""

import itertools
import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from keyhole.cli.main import _parser, main
from keyhole.fixtures import registry
from keyhole.spec.cell_file import CellSpec
from keyhole.spec.reading import check, read_yaml

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text(encoding="utf-8") for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
PROSE = {path: FENCE.sub("", text) for path, text in PAGES.items()}
SHIPPED = re.compile(r"(?<![\w/.-])(?:config|docs|launch|requirements|rviz|src|test|urdf)/[\w./*-]*")
PARSER = _parser()
KEYHOLE = (["keyhole"], ["./run"])


def blocks(*languages):
    return [
        (f"{path.name}:{len(text[: found.start()].splitlines()) + 1}", found[2])
        for path, text in PAGES.items()
        for found in FENCE.finditer(text)
        if found[1] in languages
    ]


def shell_commands():
    """Each command of a shell block, with its place, as words."""
    for where, text in blocks("sh", "bash"):
        for line in text.replace("\\\n", " ").splitlines():
            words = shlex.split(line, comments=True)
            for is_joint, group in itertools.groupby(words, lambda word: word in ("&&", "||", "|", "&", ";", ">")):
                command = list(itertools.dropwhile(lambda word: re.match(r"[A-Z_]+=", word), group))
                if command and not is_joint:
                    yield where, command[2:] if command[:2] == ["./run", "exec"] else command


COMMANDS = list(shell_commands())
OURS = [(where, words[1:]) for where, words in COMMANDS if words[:1] in KEYHOLE and words[1:2] != ["test"]]
SPANS = [(path.name, span) for path, text in PROSE.items() for span in re.findall(r"`([^`]+)`", text)]


def parsed(arguments):
    """The options; or None for help, and the parser's exit status for a mistake."""
    try:
        return PARSER.parse_args(arguments)
    except SystemExit as ended:
        return ended.code or None


@pytest.fixture
def beside_examples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "config", tmp_path / "config")
    monkeypatch.chdir(tmp_path)


def test_every_command_parses():
    assert len(OURS) > 40
    assert [(where, arguments) for where, arguments in OURS if parsed(arguments) == 2] == []


def test_commands_in_sentences_have_the_options_that_they_are_given(capsys):
    def is_real(words):
        subcommands = list(itertools.takewhile(re.compile(r"[a-z]+$").match, words))
        if parsed([*subcommands, "--help"]) == 2:
            return False
        known = re.findall(r"--[\w-]+", capsys.readouterr().out)
        return all(word in (*known, "--help") for word in re.findall(r"(?<!\S)--[\w-]+", " ".join(words)))

    shown = [(page, span.split()[1:]) for page, span in SPANS if span.split()[:1] in KEYHOLE]
    assert len(shown) > 10
    assert [
        (page, words) for page, words in shown if words[:1] not in (["test"], ["exec"]) and not is_real(words)
    ] == []


def test_the_shipped_files_and_extras_that_are_named_exist():
    texts = [*SPANS, *blocks("sh", "bash", "python")]
    files = [(where, name) for where, text in texts for name in SHIPPED.findall(text)]
    assert len(files) > 10
    assert [(where, name) for where, name in files if not any(ROOT.glob(name.rstrip("/.")))] == []
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    named = [
        name for _, text in texts for names in re.findall(r"pip install.*?\[(.*?)\]", text) for name in names.split(",")
    ]
    named += [a or b for text in PROSE.values() for a, b in re.findall(r"`([\w-]+)` extra|extra `([\w-]+)`", text)]
    assert named and set(named) - set(extras) == set()
    assert [name for name in extras if f"`{name}`" not in PAGES[ROOT / "docs/install.md"]] == []


def test_launch_files_declare_the_arguments_that_are_shown():
    # `launch` is in no wheel, so a recorder takes its place. test_launch.py has the real one.
    program = """
import json, pathlib, runpy, sys
from unittest.mock import MagicMock
launch = MagicMock(LaunchDescription=lambda entities: MagicMock(entities=entities))
for name in ("launch", "launch.actions", "launch_ros", "launch_ros.actions", "launch_ros.parameter_descriptions"):
    sys.modules[name] = launch
found = {}
for path in pathlib.Path(sys.argv[1]).glob("*.launch.py"):
    launch.reset_mock()
    runpy.run_path(str(path))["generate_launch_description"]()
    found[path.name] = {call.args[0]: call.kwargs["choices"] for call in launch.DeclareLaunchArgument.call_args_list}
print(json.dumps(found))
"""
    declared = json.loads(subprocess.check_output([sys.executable, "-c", program, ROOT / "launch"]))
    assert all({"cell", "script", "out"} <= set(arguments) for arguments in declared.values())
    lines = [words for _, words in COMMANDS] + [span.split() for _, span in SPANS]
    shown = [words[2:] for words in lines if words[:2] == ["ros2", "launch"] and len(words) > 3]
    assert len(shown) >= 3
    for package, file, *given in shown:
        assert package == "keyhole_bringup" and file in declared
        for name, value in (word.split(":=") for word in given if not word.startswith("--")):
            assert value in (declared[file][name] or [value]), f"{file} {name}:={value}"
    manual = "\n".join(PAGES.values())
    assert set(re.findall(r"\w+\.launch\.py", manual)) == set(declared)
    assert set(re.findall(r"\b([a-z]\w*):=", manual)) <= {name for names in declared.values() for name in names}


def is_cheap(arguments):
    """Needs no graph and no file of the reader's. `sim`, `run` and the learning commands have tests of their own."""
    options = parsed(arguments)
    if options in (None, 2) or arguments[0] not in ("check", "xray", "navigate"):
        return False
    if arguments[0] == "navigate" and (options.ros or options.record != "none" or options.mode not in (None, "demo")):
        return False
    inputs = [value for key, value in vars(options).items() if isinstance(value, Path) and key != "out"]
    return all((ROOT / path).is_file() for path in inputs)


@pytest.mark.parametrize("line", sorted({shlex.join(arguments) for _, arguments in OURS if is_cheap(arguments)}))
def test_the_cheap_commands_pass(line, beside_examples, capsys):
    assert main(shlex.split(line)) == 0 and capsys.readouterr().out


@pytest.mark.parametrize("program", [pytest.param(text, id=where) for where, text in blocks("python")])
def test_the_programs_run(program, beside_examples, monkeypatch):
    """One that leaves something to the reader (`...`), or that needs a graph, is only compiled."""
    code = compile(program, "<manual>", "exec")
    if not re.search(r"\.\.\.|\brclpy\b", program):
        monkeypatch.setattr(registry, "_TYPES", dict(registry._TYPES))
        exec(code, {"__name__": "__main__"})


@pytest.mark.parametrize("text", [pytest.param(text, id=where) for where, text in blocks("yaml")])
def test_the_cells_are_valid(text, tmp_path):
    """A part of a cell is given the arms that it names."""
    (path := tmp_path / "cell.yaml").write_text(text, encoding="utf-8")
    arms = {name: {"robot": "psm_classic"} for name in re.findall(r"\barm: (\w+)", text)}
    for name, fixture in check(CellSpec, {"arms": arms} | read_yaml(path), path).fixtures.items():
        check(registry.fixture_type(fixture["type"]), fixture, Path(name))


def test_links_and_anchors_resolve():
    def resolves(page, link):
        name, _, anchor = link.partition("#")
        target = (page.parent / name).resolve() if name else page
        headings = re.findall(r"^#+ (.*)", PROSE.get(target, ""), re.M)
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        return target.exists() and anchor in ("", *anchors)

    links = [(page, link) for page, text in PROSE.items() for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", text)]
    assert len(links) > 20
    assert [(page.name, link) for page, link in links if not resolves(page, link)] == []
