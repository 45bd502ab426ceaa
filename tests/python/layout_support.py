"""For the tests of --layout torch, with the modules that make_onnx_layouts.py exports."""

import warnings
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

import tensorkeep

LAYOUTS = Path(__file__).parent.parent / "fixtures/layouts"


def placed(path, folder, **options):
    """Return the converted tensors, and the report."""
    output = folder / "placed.safetensors"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        report = tensorkeep.convert(path, output, layout="torch", force=True, **options)
    return load_file(output), report


def kept_as_stored(report):
    return {name for name, reason in report.left_alone if reason.startswith("kept as stored")}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.twice = nn.Linear(4, 4, bias=False)
        self.mlp = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 4, bias=False))
        # These stay equal, so exporters store them once.
        self.norm_1, self.norm_2 = nn.LayerNorm(4), nn.LayerNorm(4)

    def forward(self, x):
        return self.norm_2(self.norm_1(self.mlp(self.twice(self.twice(x)))) + x)


class Conv1D(nn.Module):
    """GPT-2's linear layer, whose weight is [in, out] in PyTorch too."""

    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(4, 4)), nn.Parameter(torch.randn(4))

    def forward(self, x):
        return torch.addmm(self.bias, x.reshape(-1, 4), self.weight).view(x.shape)


class Exported(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(4, 4)
        self.layers = nn.ModuleList([Block(), nn.Sequential(Block(), nn.Linear(4, 4))])
        self.c_proj = Conv1D()
        self.raw = nn.Parameter(torch.randn(4, 4))
        self.conv, self.up = nn.Conv1d(4, 4, 1), nn.ConvTranspose1d(4, 4, 1)
        self.slopes, self.group = nn.PReLU(4), nn.GroupNorm(2, 4)
        self.lstm, self.gru = nn.LSTM(4, 2, 2, bidirectional=True), nn.GRU(4, 4)
        self.attention = nn.MultiheadAttention(4, 2)
        self.head, self.pooler = nn.Linear(4, 4, bias=False), nn.Linear(4, 4)
        self.head.weight = self.embed.weight
        for module in (self.slopes, self.group, self.attention):
            for parameter in module.parameters():
                nn.init.normal_(parameter)

    def forward(self, ids):
        x = self.embed(ids)
        for layer in self.layers:
            x = layer(x)
        x = (self.c_proj(x) @ self.raw).transpose(1, 2)
        x = self.group(self.slopes(self.up(self.conv(x)))).transpose(1, 2)
        x = self.gru(self.lstm(x)[0])[0]
        x = self.attention(x, x, x)[0]
        return self.head(x), self.pooler(x[0])


class Folded(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(4, 4, 2, bias=False), nn.BatchNorm1d(4)
        self.dense, self.last_norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
        for norm in (self.norm, self.last_norm):
            nn.init.normal_(norm.running_mean)
            nn.init.normal_(norm.weight)

    def forward(self, x):
        return self.last_norm(self.dense(self.norm(self.conv(x)).mean(2)))


class Scaled(nn.Module):
    """Layers with something after them that an optimizer folds in."""

    def __init__(self):
        super().__init__()
        self.plain, self.scaled, self.shifted = (nn.Linear(4, 4) for _ in range(3))
        self.conv = nn.Conv1d(4, 4, 1)
        self.scale, self.shift = nn.Parameter(torch.randn(4)), nn.Parameter(torch.randn(4))
        self.gain = nn.Parameter(torch.randn(4, 1))

    def forward(self, x):
        x = (self.scaled(self.plain(x).tanh()) * self.scale).tanh()
        x = (self.shifted(x) + self.shift).tanh()
        return (self.conv(x) * self.gain).tanh()
