#!/usr/bin/env python3
"""Trains a network on the reaction rates of two species, and writes it as closure.onnx for solver.f90."""

import torch
from torch import nn


def exact_rates(state: torch.Tensor) -> torch.Tensor:
    """The Brusselator stands in for chemistry that is too slow to run in every cell."""
    u, v = state.unbind(-1)
    return torch.stack([1 - 2.5 * u + u * u * v, 1.5 * u - u * u * v], -1)


torch.manual_seed(1)
model = nn.Sequential(nn.Linear(2, 24), nn.SiLU(), nn.Linear(24, 24), nn.SiLU(), nn.Linear(24, 2))
optimiser = torch.optim.Adam(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=4000)
for _ in range(4000):
    state = 0.3 + 2 * torch.rand(256, 2)
    optimiser.zero_grad()
    nn.functional.mse_loss(model(state), exact_rates(state)).backward()
    optimiser.step()
    schedule.step()

torch.onnx.export(model.eval(), (state,), "closure.onnx", dynamic_shapes=[{0: "cells"}], external_data=False)
