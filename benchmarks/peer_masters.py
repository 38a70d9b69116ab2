"""How the peers train narrow weights: through fp32 masters, in which their gradients are summed."""

from __future__ import annotations

import torch
from torch import Tensor


class MasterAdamW:
    """Converts the model to `dtype`, and keeps its present weights as the masters."""

    def __init__(self, model: torch.nn.Module, dtype: torch.dtype) -> None:
        self.masters = [p.detach().clone() for p in model.parameters()]
        self.weights = list(model.to(dtype).parameters())
        for weight, master in zip(self.weights, self.masters):
            master.grad = torch.zeros_like(master)

            def accumulate(p: Tensor, total: Tensor = master.grad) -> None:
                total.add_(p.grad)
                p.grad = None

            weight.register_post_accumulate_grad_hook(accumulate)
        self.optimizer = torch.optim.AdamW(self.masters, lr=1e-4, betas=(0.9, 0.95), weight_decay=0.1, fused=True)

    def step(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.masters, 1.0, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=False)
        with torch.no_grad():
            torch._foreach_copy_(self.weights, self.masters)
