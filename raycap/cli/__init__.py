"""The `raycap` command."""

import atexit
import gc
import sys
from typing import Annotated, NoReturn

import typer

import raycap
from raycap.cli.flags import add_commands
from raycap.cli.streams import open_streams, say
from raycap.errors import RaycapError

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
add_commands(app)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Find out what an image captioner really looks at."""
    if version or context.invoked_subcommand is None:
        print(f"raycap {raycap.__version__}" if version else context.get_help())
        raise typer.Exit


def main() -> NoReturn:
    atexit.register(gc.freeze)  # or the exit spends a second collecting what torch imported
    open_streams()
    command = typer.main.get_command(app)
    try:
        # Parsed and invoked by hand, because typer's own loop prints usage errors over several
        # lines and swallows what an interrupt has to say.
        with command.make_context("raycap", sys.argv[1:]) as context:
            command.invoke(context)
        sys.stdout.flush()
    except typer.Exit as stop:
        sys.exit(stop.exit_code)
    except typer.TyperException as error:
        _exit(error.format_message(), error, 2)
    except RaycapError as error:
        _exit(str(error), error, error.exit_status)
    except KeyboardInterrupt as error:
        _exit("stopped", error, 1)
    sys.exit(0)


def _exit(message: str, error: BaseException, status: int) -> NoReturn:
    line = "; ".join([message, *getattr(error, "__notes__", [])])
    say(f"raycap: {' '.join(line.splitlines())}")
    sys.exit(status)
