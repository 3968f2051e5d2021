"""Networks of each kind that simulations use, and their export to ONNX."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Closure(nn.Module):  # type: ignore[misc]
    """An MLP between a scaling of its inputs and one of its outputs."""

    def __init__(self, widths: list[int], activation: Callable[[], nn.Module]) -> None:
        super().__init__()
        layers = [[nn.Linear(a, b), activation()] for a, b in zip(widths, widths[1:], strict=False)]
        self.layers = nn.Sequential(*[module for pair in layers for module in pair][:-1])
        self.mean, self.deviation = nn.Parameter(torch.randn(widths[0])), nn.Parameter(1 + torch.rand(widths[0]))
        self.scale = nn.Parameter(torch.randn(widths[-1]))

    def forward(self, x: Tensor) -> Any:
        return self.layers((x - self.mean) / self.deviation) * self.scale


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Any:
        return functional.relu(x + self.layers(x))


def classifier(c: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, c, 5, 2, 2), nn.BatchNorm2d(c), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        Residual(nn.Conv2d(c, c, 3, padding=1), nn.BatchNorm2d(c), nn.ReLU(), nn.Conv2d(c, c, 3, padding=1)),
        *(nn.Conv2d(c, c, 3, padding=2, dilation=2, groups=c), nn.Conv2d(c, 2 * c, 1), nn.Hardswish()),
        *(nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2 * c, 10), nn.Softmax(1)),
    )


def column(c: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv1d(4, c, 5, padding=2, padding_mode="reflect"), nn.ELU(), nn.BatchNorm1d(c)),
        *(nn.Conv1d(c, c, 3, padding=1, padding_mode="replicate"), nn.InstanceNorm1d(c, affine=True), nn.PReLU(c)),
        *(nn.Conv1d(c, 2, 3, padding="same"), nn.Softplus()),
    )


class UNet(nn.Module):  # type: ignore[misc]
    """On a periodic grid. One way up is a transposed convolution, and one an interpolation."""

    def __init__(self, dimensions: int, c: int) -> None:
        super().__init__()
        conv, up, pool = (getattr(nn, f"{name}{dimensions}d") for name in ("Conv", "ConvTranspose", "MaxPool"))

        def block(a: int, b: int) -> nn.Module:
            return nn.Sequential(conv(a, b, 3, padding=1, padding_mode="circular"), nn.GroupNorm(2, b), nn.SiLU())

        self.down = nn.ModuleList([block(2, c), block(c, 2 * c), block(2 * c, 2 * c)])
        self.pool, self.up, self.last = pool(2), up(2 * c, 2 * c, 2, 2), conv(c, 1, 1)
        self.joins = nn.ModuleList([block(4 * c, c), block(2 * c, c)])
        self.mode = "bilinear" if dimensions == 2 else "nearest"

    def forward(self, x: Tensor) -> Any:
        fine = self.down[0](x)
        middle = self.down[1](self.pool(fine))
        y = self.joins[0](torch.cat([self.up(self.down[2](self.pool(middle))), middle], 1))
        y = functional.interpolate(y, scale_factor=2, mode=self.mode)
        return self.last(self.joins[1](torch.cat([y, fine], 1)))


class Recurrent(nn.Module):  # type: ignore[misc]
    def __init__(self, kind: Any, width: int, **options: Any) -> None:
        super().__init__()
        self.cells = kind(6, width, batch_first=True, **options)
        self.head = nn.Linear(width * (1 + self.cells.bidirectional), 3)

    def forward(self, x: Tensor) -> Any:
        return self.head(self.cells(x)[0])


def encoder(width: int) -> nn.Module:
    layer = nn.TransformerEncoderLayer(width, 4, 2 * width, activation="gelu", batch_first=True)
    return nn.Sequential(nn.Linear(6, width), nn.TransformerEncoder(layer, 2, enable_nested_tensor=False))


class MessagePassing(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()

        def mlp(inputs: int) -> nn.Module:
            return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.LayerNorm(width))

        self.encode, self.decode = mlp(5), nn.Linear(width, 2)
        self.message, self.update = (nn.ModuleList(mlp(2 * width) for _ in range(2)) for _ in range(2))

    def forward(self, x: Tensor, edges: Tensor) -> Any:
        h, source, target = self.encode(x), edges[0], edges[1]
        degree = x.new_zeros(x.shape[0]).scatter_add(0, target, torch.ones_like(target, dtype=x.dtype))
        for message, update in zip(self.message, self.update, strict=True):
            sent = message(torch.cat([h[source], h.index_select(0, target)], -1))
            total = torch.zeros_like(h).scatter_add(0, target[:, None].expand_as(sent), sent)
            h = h + update(torch.cat([h, total / degree.clamp(min=1)[:, None]], -1))
        return self.decode(h)


@dataclass(frozen=True)
class Kind:
    make: Callable[[int], nn.Module]  # from a width
    shape: tuple[int, ...]  # of the input, after the batch
    dynamic: tuple[int, ...] = (0,)

    def build(self, width: int, dtype: torch.dtype) -> nn.Module:
        model = self.make(width).to(dtype).eval()
        for name, tensor in model.state_dict().items():
            if tensor.dim() == 1:  # gains, biases and statistics, most of which start as 0 or 1
                tensor.copy_(tensor + 0.2 * torch.rand_like(tensor) * (1 if "var" in name else -1))
        return model

    def inputs(self, batch: int, dtype: torch.dtype, stretch: int = 1) -> dict[str, Tensor]:
        """`stretch` multiplies the dynamic sizes other than the batch."""
        shape = [size * (stretch if d + 1 in self.dynamic else 1) for d, size in enumerate(self.shape)]
        given = {"x": torch.randn(batch, *shape, dtype=dtype)}
        return given | {"edges": torch.randint(batch, (2, 6 * batch + 1))} if self.make is MessagePassing else given


KINDS = {
    "mlp": Kind(lambda c: Closure([11, c, c, c, 5], nn.ReLU), (11,)),
    "mlp-smooth": Kind(lambda c: Closure([7, c, c, 3], nn.GELU), (7,)),
    "cnn": Kind(classifier, (3, 16, 16), (0, 2, 3)),
    "cnn-1d": Kind(column, (4, 15), (0, 2)),
    "unet": Kind(lambda c: UNet(2, c), (2, 8, 12), (0, 2, 3)),
    "unet-3d": Kind(lambda c: UNet(3, max(c // 8, 1) * 2), (2, 8, 8, 8)),
    "lstm": Kind(lambda c: Recurrent(nn.LSTM, c, num_layers=2, bidirectional=True), (5, 6)),
    "gru": Kind(lambda c: Recurrent(nn.GRU, c, num_layers=2), (5, 6)),
    "encoder": Kind(lambda c: encoder(4 * math.ceil(c / 4)), (5, 6)),
    "graph": Kind(MessagePassing, (5,)),
}


class Sentences(nn.Module):  # type: ignore[misc]
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor) -> Any:
        return self.model(input_ids=ids, attention_mask=mask).last_hidden_state


def trained() -> Iterator[tuple[str, nn.Module, tuple[int, ...], dict[str, Tensor], dict[str, Tensor]]]:
    """A name, the model, its dynamic sizes, and inputs to export it with and to run it on."""
    import timm
    import transformers

    def sentences(batch: int, length: int) -> dict[str, Tensor]:
        mask = torch.arange(length) < length - 2 * torch.arange(batch)[:, None]
        return {"ids": torch.randint(1000, 30000, (batch, length)), "mask": mask.long()}

    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    yield "resnet-18", resnet, (0,), {"x": torch.randn(2, 3, 224, 224)}, {"x": torch.randn(3, 3, 224, 224)}
    encoder = Sentences(transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")).eval()
    yield "all-MiniLM-L6-v2", encoder, (0, 1), sentences(2, 9), sentences(5, 50)


@contextmanager
def unfused_encoders() -> Iterator[None]:
    """PyTorch's fused encoder has no export, and on a GPU its GELU is the tanh form."""
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)


def export(model: nn.Module, inputs: dict[str, Tensor], dynamic: tuple[int, ...], path: Path, dynamo: bool) -> None:
    """With the exporter's own defaults, but for names and dynamic sizes."""
    axes = {name: {d: f"{name}{d}" for d in ((1,) if name == "edges" else dynamic)} for name in inputs}
    shapes = [dict.fromkeys(sizes, torch.export.Dim.DYNAMIC) for sizes in axes.values()]
    sizes: dict[str, Any] = {"dynamic_shapes": shapes, "verbose": False} if dynamo else {"dynamic_axes": axes}
    with unfused_encoders(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model, tuple(inputs.values()), path, input_names=list(inputs), output_names=["y"], dynamo=dynamo, **sizes
        )
