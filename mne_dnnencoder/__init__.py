"""Encoding models and attention decoding of speech for MNE-Python."""

from importlib.metadata import version as _version

import lazy_loader as _lazy

__version__ = _version("mne-dnnencoder")
# The public names are listed in __init__.pyi and imported on first use.
__getattr__, __dir__, __all__ = _lazy.attach_stub(__name__, __file__)
