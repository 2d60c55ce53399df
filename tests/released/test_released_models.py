"""Models that a release stored still open, and give the outputs and gradients that they gave."""

import io
import re
import zipfile
from pathlib import Path

import pytest
import torch
from layer_cases import assert_close, plain_twin
from released.models import MODELS, results_of
from released.store import store_release
from torch.torch_version import TorchVersion

RELEASED = Path(__file__).parent
MODEL_FILES = [path for path in sorted(RELEASED.glob("*/*/*.pt*")) if path.name != "example.pt"]
RELEASES = sorted(path.parent for path in RELEASED.glob("*/interface.json"))
# Two folders deep, which the bytes of a tensor hardly spell by chance; or any Python source.
MACHINE_PATH = re.compile(rb"(?:/[\w.-]{2,}){2,}|\w\.py\b")
# Each release's files stay in the repository for good.
MOST_BYTES_OF_A_RELEASE = 512 * 2**10


def name_of(path):
    return str(path.relative_to(RELEASED))


def load_state_dict(path):
    build, _ = MODELS[path.parent.name]
    model, _ = build()
    model.load_state_dict(torch.load(path))
    return model


READERS = {
    "state_dict.pt": load_state_dict,
    "pickled.pt": lambda path: torch.load(path, weights_only=False),
    "scripted.pt": torch.jit.load,
    "traced.pt": torch.jit.load,
    "exported.pt2": lambda path: torch.export.load(path).module(),
}


def open_model(path):
    written_by = torch.load(path.with_name("example.pt"))["torch"]
    try:
        return READERS[path.name](path)
    except Exception as error:
        if torch.__version__ < TorchVersion(written_by) and "convkit" not in str(error):
            pytest.skip(
                f"torch {torch.__version__} cannot read {name_of(path)}, which the newer "
                f"torch {written_by} wrote: {error}"
            )
        raise


def assert_gives_the_stored_results(model, folder):
    example = torch.load(folder / "example.pt")
    results = results_of(model, example["inputs"], example["output_gradient"])
    assert_close(results, example["results"])


def unpacked(content):
    """The bytes of a file; or of an archive, those of all its members, to any depth."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return b"\n".join(unpacked(archive.read(member)) for member in archive.infolist())


def machine_paths(path):
    return MACHINE_PATH.findall(unpacked(path.read_bytes()))


def machine_paths_under(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {file: found for file in files if (found := machine_paths(file))}


def test_the_first_release_is_stored_in_every_form():
    forms = [path.name for path in MODEL_FILES if path.parent == RELEASED / "0.1.0/images"]
    assert set(forms) == set(READERS)


@pytest.mark.parametrize("path", MODEL_FILES, ids=name_of)
def test_a_stored_model_gives_the_stored_results(path):
    assert_gives_the_stored_results(open_model(path), path.parent)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*/*/state_dict.pt")), ids=name_of)
def test_a_state_dict_means_the_same_to_pytorchs_layers(path):
    assert_gives_the_stored_results(plain_twin(open_model(path)), path.parent)


@pytest.mark.parametrize("file", ["traced.pt", "exported.pt2"])
def test_a_stored_backward_pass_names_the_private_operator(file):
    graph = open_model(RELEASED / "0.1.0/backward" / file).graph
    assert re.search(r"convkit(::|\.)_convolve", str(graph))


@pytest.mark.parametrize("release", RELEASES, ids=name_of)
def test_a_release_is_small_and_names_no_machine_path(release):
    assert machine_paths_under(release) == {}
    files = filter(Path.is_file, release.rglob("*"))
    assert sum(file.stat().st_size for file in files) <= MOST_BYTES_OF_A_RELEASE


def test_the_paths_that_pytorch_stores_would_be_found(tmp_path):
    build, _ = MODELS["rows"]
    model, inputs = build()
    torch.jit.script(model).save(tmp_path / "scripted.pt")
    torch.export.save(torch.export.export(model, inputs), tmp_path / "exported.pt2")
    with zipfile.ZipFile(tmp_path / "outer.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "scripted.pt", "inner")
    for file in ("scripted.pt", "exported.pt2", "outer.zip"):
        assert b"/torch_convkit/_layers.py" in b" ".join(machine_paths(tmp_path / file))


def test_the_next_release_can_be_stored(tmp_path):
    store_release(tmp_path / "next")
    assert machine_paths_under(tmp_path) == {}
    for name, (_, files) in MODELS.items():
        folder = tmp_path / "next" / name
        for file in files:
            assert_gives_the_stored_results(READERS[file](folder / file), folder)
