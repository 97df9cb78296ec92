import os
import subprocess
from pathlib import Path

import pytest

from earwitness.config import load_config
from support.programs import require

UNITS = Path(__file__).parents[1] / "systemd"


def analyse(scope, *arguments, runtime_dir):
    command = [require("systemd-analyze"), f"--{scope}", *arguments]
    return subprocess.run(command, env=os.environ | {"XDG_RUNTIME_DIR": runtime_dir}, capture_output=True, text=True)


@pytest.mark.parametrize("scope", ["system", "user"])
def test_a_unit_is_valid_and_would_not_be_with_a_misspelt_key(scope, tmp_path):
    unit, misspelt = UNITS / scope / "earwitness.service", tmp_path / "misspelt.service"
    misspelt.write_text(unit.read_text().replace("WatchdogSec", "WatchdogSek"))
    good, bad = (analyse(scope, "verify", "--recursive-errors=no", u, runtime_dir=tmp_path) for u in (unit, misspelt))
    assert good.returncode == 0, good.stderr
    assert bad.returncode != 0


@pytest.mark.parametrize("scope", ["system", "user"])
def test_a_unit_is_hardened(scope, tmp_path):
    unit = UNITS / scope / "earwitness.service"
    result = analyse(scope, "security", "--offline=true", "--threshold=25", unit, runtime_dir=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_system_config_stays_in_the_folders_that_its_unit_may_write():
    config = load_config(UNITS / "system/config.yaml")
    assert config.store.parent == Path("/var/lib/earwitness")
    assert {endpoint.rpartition("/")[0] for endpoint in (config.publish, config.control)} == {"ipc:///run/earwitness"}
