"""The directory of app.py and the samples: inside an installed wheel, or a checkout's root."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parent
_INSTALLED_DIRECTORY = _PACKAGE_DIRECTORY / "_app"

APP_DIRECTORY = _INSTALLED_DIRECTORY if _INSTALLED_DIRECTORY.is_dir() else _PACKAGE_DIRECTORY.parent
