import pytest
from site_under_test import Site


@pytest.fixture
def site():
    with Site() as running:
        yield running
        running.run("cancel", "*")
        running.run("wait", "*")
