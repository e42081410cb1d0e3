"""Extraction Arena: every model-extraction attack against every defense, verifier and monitor.

`__init__.pyi` lists the public API. Each name is imported lazily, so that `arena --help` and
`arena report` never import torch.
"""

import lazy_loader

from arena.cache.import_log import install_import_recorder

install_import_recorder()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
