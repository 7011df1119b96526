"""Repeatable random numbers."""

import torch
from torch import nn


class SeededGenerator(nn.Module):
    """Gives a generator for each device, so that PyTorch's global one is left alone."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed
        self.generators: dict[torch.device, torch.Generator] = {}

    def forward(self, device: torch.device) -> torch.Generator | None:
        if device.type != "meta" and device not in self.generators:
            self.generators[device] = torch.Generator(device).manual_seed(self.seed)
        return self.generators.get(device)
