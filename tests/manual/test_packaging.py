"""An installed copy works away from the checkout."""

import shutil
import subprocess
import sys

import pytest

from ..support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_refuses_an_old_python_before_it_makes_an_environment(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 10, 12)")
    old, venv = f"PYTHONPATH={tmp_path} {sys.executable}", tmp_path / "venv"
    command = ["make", "demo", f"PYTHON={old}", f"VENV={venv}"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "needs Python 3.11 or newer" in result.stderr and "is 3.10" in result.stderr
    assert (result.returncode, venv.exists()) == (2, False)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs_the_example(source, processes):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs a git checkout")
    folder, requirement = processes.folder, f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, requirement)
        [requirement] = folder.glob("*.whl")
    run(sys.executable, "-m", "venv", folder / "venv")
    scripts = folder / "venv/bin"
    run(scripts / "pip", "install", "-q", requirement)
    shutil.copy(ROOT / "examples/sync_script.py", folder)
    away = {"cwd": folder, "env": processes.env}
    assert "1 ran" in run(scripts / "python", "sync_script.py", **away)
    assert "account-2" in run(scripts / "antelope-scheduler", "list", **away)
    assert list(folder.glob("venv/lib/*/site-packages/antelope_scheduler/py.typed"))
    [page] = folder.glob("venv/lib/*/site-packages/antelope_scheduler/dashboard")
    for part in ("templates", "static"):
        expected = {file.name for file in (ROOT / "antelope_scheduler/dashboard" / part).iterdir()}
        assert {file.name for file in (page / part).iterdir()} == expected
