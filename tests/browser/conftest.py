import pytest

from support.browser import chromium
from support.web import visit


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visitor(browser, service):
    with visit(browser, service) as opened:
        yield opened
