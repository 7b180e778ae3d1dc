"""Trains a small model for two steps in each precision, and counts the kernels it launches.

The counts are written as JSON to the file that the first argument names.
"""

import json
import sys
from pathlib import Path

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(384, 3 * 384, bias=False)
        self.mlp = nn.Sequential(nn.Linear(384, 1536), nn.GELU(), nn.Linear(1536, 384))
        self.head = nn.Linear(384, 1001)

    def forward(self, x):
        q, k, v = self.project(x).chunk(3, -1)
        return self.head(self.mlp((q @ k.transpose(1, 2)).softmax(-1) @ v))


def train():
    for dtype, tf32 in [
        (torch.bfloat16, False),
        (torch.float16, False),
        (torch.float32, False),
        (torch.float32, True),
    ]:
        torch.backends.cuda.matmul.allow_tf32 = tf32
        model = Model().to("cuda", dtype)
        for _ in range(2):
            model(torch.randn(8, 200, 384, device="cuda", dtype=dtype)).sum().backward()
    torch.cuda.synchronize()


if __name__ == "__main__":
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        train()
    counts = {event.key: event.count for event in profiler.key_averages()}
    Path(sys.argv[1]).write_text(json.dumps(counts))
