"""torch's namespace for an export to ONNX, in which the reference avoids ``where``.

Nothing else may use it, since the slope of ``clamp`` at a tie differs between versions of torch.
"""

from types import SimpleNamespace

import array_api_compat.torch

xp = SimpleNamespace(**vars(array_api_compat.torch), is_exported=True)
