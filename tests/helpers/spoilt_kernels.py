"""Flips one bit of a result beneath torch's Python, where a faulty unit would. It knows nothing of the product."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


class Spoiler(TorchDispatchMode):
    """Spoils element 77 of one output of the operators whose names hold `name`: in call `at`, or in all."""

    def __init__(self, name, at=None, dtype=None, output=0):
        super().__init__()
        self.name, self.at, self.dtype, self.output = name, at, dtype, output
        self.calls = 0

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        answer = operator(*arguments, **(keywords or {}))
        if self.name in str(operator) and self.dtype in (None, getattr(arguments[0], "dtype", None)):
            self.calls += 1
            if self.at in (None, self.calls):
                tensor = answer[self.output] if isinstance(answer, tuple) else answer
                tensor.detach().as_strided((1,), (1,), 77).view(INTEGERS[tensor.itemsize]).bitwise_xor_(1)
        return answer
