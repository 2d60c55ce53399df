"""The manual's Python samples run as they stand, top to bottom within each page."""

import re

import pytest
from layer_cases import ROOT, run_python

PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def program_of(page):
    """The page's samples alone, each on its own line numbers, for the sake of tracebacks."""
    text, program = page.read_text(), ""
    for block in PYTHON_BLOCK.finditer(text):
        program += "\n" * (text.count("\n", 0, block.start(1)) - program.count("\n")) + block[1]
    return program


@pytest.mark.parametrize("page", list(filter(program_of, PAGES)), ids=lambda page: page.name)
def test_samples_run(page, tmp_path):
    # From a file, because TorchScript reads the source of what it compiles.
    script = tmp_path / f"{page.stem}_samples.py"
    script.write_text(f"{program_of(page)}print('Reached the end')\n")
    assert run_python(script, folder=tmp_path).endswith("Reached the end\n")
