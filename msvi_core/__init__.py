"""Which variables matter for each transition of a multi-state process.

`__init__.pyi` lists the public interface. Each name is imported on first use, so that the command
line and the dashboard start without loading the numerical libraries.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
