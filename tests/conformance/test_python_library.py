"""Runs the Python library's own tests, which need a process where `ackgate` is the library."""

import os
import subprocess
import sys

from harness.process import ROOT

LIBRARY = ROOT / "clients/python"


def test_the_python_librarys_own_tests_pass(gateway):
    # scripts/full/python.sh names a Python that has the package installed.
    installed = os.environ.get("ACKGATE_TEST_PYTHON")
    source = {} if installed else {"PYTHONPATH": str(LIBRARY / "src")}

    tests = subprocess.run(
        [installed or sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--tb=short"],
        cwd=LIBRARY,
        env={**os.environ, **source, "ACKGATE_TEST_ADDRESS": gateway.address},
        capture_output=True,
        text=True,
    )

    assert tests.returncode == 0, tests.stdout + tests.stderr
