"""The figures of the reports. Each function returns a Matplotlib figure, `width` inches wide.

A figure shows in a notebook as the value of a cell, and `figure.savefig` writes it. None is
registered with pyplot, so none needs closing.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
