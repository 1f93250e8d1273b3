"""Which modules the app imports when Django starts."""

import pytest

pytestmark = pytest.mark.slow
WITHOUT_CELERY = "from no_such_celery.task import task"


@pytest.fixture
def start(processes):
    def start(folder, source, **setting):
        (app := processes.folder / folder / "slack").mkdir(parents=True)
        (app / "__init__.py").touch()
        (app / "tasks.py").write_text(source)
        (app / "jobs.py").write_text("import sys; sys.stderr.write('jobs')")
        return processes.run(f"""
            sys.path.append({str(app.parent)!r})
            import django
            from django.apps import apps
            from django.conf import settings
            installed = ["antelope_scheduler.django", "slack"]
            settings.configure(INSTALLED_APPS=installed, ANTELOPE_SCHEDULER={setting!r})
            django.setup()
            apps.set_installed_apps(installed)
        """)

    return start


def test_an_installed_package_that_lacks_another_is_skipped_with_one_warning(start):
    code, errors = start("site-packages", WITHOUT_CELERY)
    assert (code, errors.count("Skipped slack.tasks")) == (0, 1), errors


@pytest.mark.parametrize(
    ("folder", "source", "error"),
    [
        ("project", WITHOUT_CELERY, "ModuleNotFoundError"),
        ("site-packages", "import slack.typo", "ModuleNotFoundError"),
        ("site-packages", "from json import typo", "ImportError"),
    ],
)
def test_any_other_error_raises(start, folder, source, error):
    code, errors = start(folder, source)
    assert (code, errors.splitlines()[-1].split(":")[0]) == (1, error)


def test_a_list_of_modules_takes_the_place_of_the_search(start):
    assert start("project", "1 / 0", modules=["slack.jobs"]) == (0, "jobs")


def test_the_page_names_the_extra_that_it_lacks(processes):
    status, errors = processes.run("""
        import django
        from django.conf import settings
        settings.configure(INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"])
        django.setup()
        sys.modules["werkzeug"] = None
        import antelope_scheduler.django.urls
    """)
    assert status == 1 and "needs the `dashboard` extra" in errors, errors
