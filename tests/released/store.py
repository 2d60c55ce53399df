"""Stores a release's models and public interface, which every later commit is tested against.

On the commit to release, after `make build`: python -m tests.released.store VERSION
"""

import argparse
import io
import json
from pathlib import Path

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from .interface import describe_interface
from .models import MODELS, results_of


def _save_torchscript(module, path):
    """Leaves out the debug records, which hold the paths of the sources."""
    whole = io.BytesIO()
    torch.jit.save(module, whole)
    whole.seek(0)
    reader, writer = torch._C.PyTorchFileReader(whole), torch._C.PyTorchFileWriter(str(path))
    for name in reader.get_all_records():
        if not name.endswith(".debug_pkl"):
            record = reader.get_record(name)
            writer.write_record(name, record, len(record))
    writer.write_end_of_file()


def _save_exported(model, inputs, path):
    """Leaves out the stack traces, for the same reason."""
    # Export does not follow a backward pass by itself.
    if any(each.requires_grad for each in inputs):
        model = make_fx(model)(*inputs)
    program = torch.export.export(model, inputs)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, path)


_WRITERS = {
    "state_dict.pt": lambda model, _, path: torch.save(model.state_dict(), path),
    "pickled.pt": lambda model, _, path: torch.save(model, path),
    "scripted.pt": lambda model, _, path: _save_torchscript(torch.jit.script(model), path),
    "traced.pt": lambda model, inputs, path: _save_torchscript(
        torch.jit.trace(model, inputs, check_trace=False), path
    ),
    "exported.pt2": _save_exported,
}


def store_release(folder):
    folder.mkdir()
    (folder / "interface.json").write_text(json.dumps(describe_interface(), indent=2) + "\n")
    for name, (build, files) in MODELS.items():
        torch.manual_seed(0)
        model, inputs = build()
        output_gradient = torch.randn_like(model(*inputs))
        example = {
            "torch": str(torch.__version__),
            "inputs": inputs,
            "output_gradient": output_gradient,
            "results": results_of(model, inputs, output_gradient),
        }
        (folder / name).mkdir()
        torch.save(example, folder / name / "example.pt")
        for file in files:
            _WRITERS[file](model, inputs, folder / name / file)


def _main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", help="the release's version, such as 0.1.0")
    folder = Path(__file__).parent / parser.parse_args().version
    if folder.exists():
        parser.error(f"version {folder.name} is stored already, and must stay as it is")
    store_release(folder)


if __name__ == "__main__":
    _main()
