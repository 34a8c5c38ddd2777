from tests.cli.conftest import command, flights, no_fitting

__all__ = ["command", "flights", "no_fitting"]
