import tarfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RELEASES = ("16e5920", "b1d7120", "a7c50cb")


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    root = tmp_path_factory.mktemp("released")

    def unpack(commit):
        if not (root / commit).exists():
            with tarfile.open(HERE / f"{commit}.tar.xz") as archive:
                archive.extractall(root / commit, filter="data")
        return root / commit

    return unpack


@pytest.fixture(params=RELEASES)
def release(request, unpacked):
    """The folder of what one release wrote."""
    return unpacked(request.param)
