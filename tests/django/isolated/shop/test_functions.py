"""Only pytest finds tests in this file."""

import pytest

import antelope_scheduler as scheduler


@pytest.fixture(scope="module")
def for_the_module():
    scheduler.add_task("plain", 0, "before the tests")


@pytest.fixture
def for_the_test():
    scheduler.add_task("plain", 0, "from a fixture")


@pytest.mark.parametrize("number", [1, 2])
def test_it_has_only_what_its_own_fixtures_add(for_the_module, for_the_test, number):
    assert [task.task_info for task in scheduler.list_tasks()] == ["from a fixture"]
    scheduler.add_task("plain", 0, "left behind")
