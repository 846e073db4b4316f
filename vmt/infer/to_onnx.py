"""Writing ONNX graphs, and running them."""

import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from vmt.base.outputs import write_json
from vmt.hub.folder import TOKENIZER
from vmt.models.base import EntryPoint, Model

_LARGEST_FILE = 1_900_000_000  # protobuf's limit is 2 GB


class Graph(nn.Module):
    """One entry point of a model, as a module of its own."""

    def __init__(self, model: Model, entry: EntryPoint) -> None:
        super().__init__()
        self.model, self.entry = model, entry

    def example(self, batch: int) -> tuple[Tensor, ...]:
        return tuple(map(self.model.example_inputs(batch).__getitem__, self.entry.inputs))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        found = getattr(self.model, self.entry.method)(*inputs)
        return tuple(found) if isinstance(found, tuple) else (found,)


def write_graph(graph: Graph, path: Path, int8: bool) -> None:
    """Any batch size, and any number of token ids unless the model pads to a fixed one."""
    example, text, free = graph.example(2), graph.model.card.text, torch.export.Dim.DYNAMIC
    fixed_length = text is not None and text.padding == "full"
    shapes = tuple({0: free} if each.is_floating_point() or fixed_length else {0: free, 1: free} for each in example)
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": graph.entry.inputs, "output_names": graph.entry.outputs}
        program = torch.onnx.export(graph.eval(), example, dynamic_shapes=(shapes,), verbose=False, **names)  # type: ignore[arg-type]
    assert program
    large = 4 * sum(each.numel() for each in graph.parameters()) > _LARGEST_FILE
    program.save(path, external_data=large)
    if int8:
        _quantize(path, large)


def _quantize(path: Path, large: bool) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    plain = onnx.load(path)
    del plain.graph.value_info[:]  # the quantizer transposes some weights, and trips over their stated shapes
    logging.disable(logging.WARNING)
    try:  # seven bits, as without VNNI sums of two products saturate
        quantize_dynamic(plain, path, ["MatMul"], per_channel=True, reduce_range=True, use_external_data_format=large)
    finally:
        logging.disable(logging.NOTSET)


def run_graph(path: Path, inputs: dict[str, Tensor]) -> list[Tensor]:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return list(map(torch.from_numpy, session.run(None, {name: each.numpy() for name, each in inputs.items()})))


def write_description(model: Model, folder: Path) -> None:
    """What a program needs beside the graphs."""
    card = model.card.to_json()
    about = {name: card[name] for name in ("format", "image", "text", "generation", "multi_label", "threshold")}
    for name in ("logit_scale", "logit_bias"):
        if (value := getattr(model, name, None)) is not None:
            about[name] = (value.exp() if name == "logit_scale" else value).item()
    write_json(folder / "preprocessing.json", about | {"start_id": getattr(model.config, "start_id", None)})
    if model.card.labels:
        write_json(folder / "labels.json", card["labels"])
    if model.tokenizer:
        (folder / TOKENIZER).write_bytes(model.tokenizer.content)
