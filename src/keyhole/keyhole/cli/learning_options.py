"""The learning commands and their options."""

from keyhole.cli.grammar import Commands


def declare(command: Commands) -> None:
    pass
