"""Makes each `.mlir` file here a pytest test, which lit runs."""

import subprocess
import sys
import tempfile

import pytest

LIT = [sys.executable, "-c", "from lit.main import main; main()", "--verbose", "--workers=1"]


def pytest_collect_file(file_path, parent):
    if file_path.suffix == ".mlir":
        return LitFile.from_parent(parent, path=file_path)


class LitFile(pytest.File):
    def collect(self):
        yield LitTest.from_parent(self, name="lit")


class LitTest(pytest.Item):
    def runtest(self):
        with tempfile.TemporaryDirectory() as output:
            command = [*LIT, f"--param=output={output}", self.path]
            done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode or "PASS: " not in done.stdout:
            pytest.fail(done.stdout + done.stderr, pytrace=False)

    def reportinfo(self):
        return self.path, 0, self.nodeid
