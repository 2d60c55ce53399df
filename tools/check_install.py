"""Installs the package as users do, into new environments outside the checkout, and runs it there.

The ways are a wheel, an sdist and a local git URL; the last takes what is committed. Each builds
the package, so this is no part of the test suite. The environments borrow this interpreter's
PyTorch and download nothing. CXX="ccache c++" makes the later builds quick.
"""

import argparse
import os
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OFFLINE = ["--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir"]
DECONVOLUTION_ITERATIONS = 3
CHECK_CONTENTS = """
import sys
from pathlib import Path

import torch_convkit

package = Path(torch_convkit.__file__).parent
assert package.is_relative_to(Path(sys.prefix).resolve()), f"imported {package} instead"
for path in (package / "py.typed", package / "_C.pyi", Path(torch_convkit.library_path())):
    assert path.is_file(), f"{path} is missing"
"""


def run(*command: str | Path, folder: Path) -> None:
    print("+", shlex.join(map(str, command)), flush=True)
    if subprocess.run(command, cwd=folder, check=False).returncode != 0:
        raise SystemExit("error: the command above failed")


def copy_of_sources(folder: Path) -> Path:
    """A copy keeps the checkout clean, and its earlier builds out of the result."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    sources = folder / "sources"
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (sources / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, sources / name)
    return sources


def wheel(folder: Path) -> str:
    sources = copy_of_sources(folder)
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, sources, folder=folder)
    shutil.rmtree(sources)  # The wheel must not lean on its build folder.
    return str(next(folder.glob("*.whl")))


def sdist(folder: Path) -> str:
    build = "import sys, setuptools.build_meta as backend; backend.build_sdist(sys.argv[1])"
    run(sys.executable, "-c", build, folder, folder=copy_of_sources(folder))
    return str(next(folder.glob("*.tar.gz")))


def git_url(folder: Path) -> str:
    return f"git+{ROOT.as_uri()}"


WAYS: dict[str, Callable[[Path], str]] = {"wheel": wheel, "sdist": sdist, "git": git_url}


def new_environment(folder: Path) -> Path:
    """Returns its interpreter, which finds this one's packages after its own."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(folder)}))
    # Not --system-site-packages, which would miss those of a virtual environment.
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return folder / "bin" / "python"


def check(way: str, folder: Path) -> None:
    python = new_environment(folder / "environment")
    requirement = WAYS[way](folder)
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", requirement, folder=folder)
    run(python, "-c", CHECK_CONTENTS, folder=folder)
    shutil.copytree(ROOT / "examples" / "deconvolution", folder / "deconvolution")
    example = shutil.copy(ROOT / "examples" / "deconvolve.py", folder)
    run(python, example, f"--iterations={DECONVOLUTION_ITERATIONS}", folder=folder)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS), help="default: all")
    ways = parser.parse_args().ways
    os.environ.pop("PYTHONPATH", None)
    for way in ways:
        with tempfile.TemporaryDirectory(prefix="torch_convkit-") as name:
            folder = Path(name).resolve()
            # pip builds under TMPDIR. With paths made relative, ccache sees that builds are alike.
            os.environ.update(CCACHE_BASEDIR=str(folder), TMPDIR=str(folder))

            check(way, folder)
    print(f"Installed and ran from: {', '.join(ways)}")


if __name__ == "__main__":
    main()
