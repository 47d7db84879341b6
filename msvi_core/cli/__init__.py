"""The `msvi` command: the dashboard and its subcommands.

This module imports only the standard library at load time, so that Ctrl-C during the slow imports
is handled like any other.
"""

import argparse
import codecs
import gc
import io
import sys
from collections.abc import Sequence

_EXIT_FAILURE, _EXIT_INTERRUPTED = 1, 130
_ASCII_SUBSTITUTES = {"→": "->", "−": "-", "–": "-", "×": "x", "≥": ">=", "≤": "<=", "…": "..."}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command that `arguments` (default: `sys.argv`) names, and return its exit status."""
    try:
        _configure_streams()
        return _run_command(arguments)
    except KeyboardInterrupt:
        sys.stderr.write("msvi: Stopped.\n")
        return _EXIT_INTERRUPTED
    finally:
        if arguments is None:  # The process is about to end, and its last collection is slow.
            gc.freeze()


def _run_command(arguments: Sequence[str] | None) -> int:
    from msvi_core.cli.terminal import print_message
    from msvi_core.errors import DataError, WorkerError

    try:
        options = _build_parser().parse_args(arguments)
        if arguments is None:  # The modules stay alive, so no collection needs to traverse them.
            gc.freeze()
        options.run_command(options)
    except (DataError, WorkerError) as error:
        print_message(f"msvi: {error}")
    except OSError as error:
        print_message(f"msvi: {error.filename or 'System error'}: {error.strerror or error}.")
    except MemoryError:
        print_message("msvi: This machine ran out of memory. Use fewer variables or patients.")
    else:
        return 0
    return _EXIT_FAILURE


def _configure_streams() -> None:
    """Make standard output and error substitute characters that their encoding lacks."""
    codecs.register_error("msvi_substitute", _replace_unencodable_text)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="msvi_substitute")


def _replace_unencodable_text(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    text = error.object[error.start : error.end]
    return "".join(_ASCII_SUBSTITUTES.get(character, "?") for character in text), error.end


def _build_parser() -> argparse.ArgumentParser:
    from msvi_core import __version__
    from msvi_core.cli import predict, rank, study
    from msvi_core.launcher import launch_dashboard

    parser = argparse.ArgumentParser(
        prog="msvi",
        description="Which variables matter for each transition of a multi-state process. With no"
        " command, opens the dashboard on this machine.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"msvi {__version__}")
    parser.add_argument(
        "--port",
        type=_parse_port,
        metavar="N",
        help="The dashboard's port (default: 8501 or the next).",
    )
    parser.set_defaults(run_command=lambda options: launch_dashboard(options.port))
    subparsers = parser.add_subparsers(title="commands", metavar="[COMMAND]")
    for name, module in (("rank", rank), ("predict", predict), ("study", study)):
        subparser = subparsers.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_options(subparser)
        subparser.set_defaults(run_command=module.run_command)
    return parser


def _parse_port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"the port must be from 1 to 65535; got {text}")
    return int(text)
