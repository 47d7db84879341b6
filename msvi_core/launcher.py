"""Starts the dashboard, for this machine only."""

from contextlib import suppress

from msvi_core.app_directory import APP_DIRECTORY

# .streamlit/config.toml beside app.py holds the privacy settings. These two are given as flags
# too, since only flags outrank STREAMLIT_* variables that were set for some other app.
_PRIVACY_FLAGS = ("--server.address=127.0.0.1", "--browser.gatherUsageStats=false")


def launch_dashboard(port: int | None = None) -> None:
    """Serve on `port` (default: 8501 or the next free one) until interrupted."""
    # Ctrl-C is the normal way to end it, also during start-up.
    with suppress(KeyboardInterrupt):
        from streamlit.web import cli  # slow to import, and the other commands do without it

        port_flags = [] if port is None else [f"--server.port={port}"]
        arguments = ["run", str(APP_DIRECTORY / "app.py"), *_PRIVACY_FLAGS, *port_flags]
        with cli.main.make_context("msvi", arguments) as context:
            cli.main.invoke(context)
