"""Reading the dicts in Django's settings."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from ..api.base import ConnectionOptions
from ..model.errors import InvalidValue
from ..store.connection.settings import Settings

SETTING = "ANTELOPE_SCHEDULER"
_ARGUMENTS = ["url", *ConnectionOptions.__annotations__]


class Setting(NamedTuple):
    """ANTELOPE_SCHEDULER, checked."""

    arguments: dict[str, Any]  # of `configure`
    in_tests: dict[str, Any]  # the arguments that TEST has
    modules: Sequence[str] | None


def read_setting() -> Setting:
    given = known_keys(SETTING, getattr(settings, SETTING, {}), [*_ARGUMENTS, "modules", "test"])
    in_tests = known_keys(f"{SETTING}['TEST']", given.pop("test", {}), _ARGUMENTS)
    modules = given.pop("modules", None)
    if modules is not None and not (
        isinstance(modules, list | tuple) and all(isinstance(name, str) for name in modules)
    ):
        raise ImproperlyConfigured(
            f"{SETTING}['modules'] is {modules!r}; make it a list of names, such as ['shop.tasks']"
        )
    for name, arguments in ((SETTING, given), (f"{SETTING}['TEST']", in_tests)):
        try:
            Settings(**arguments)
        except InvalidValue as error:
            raise ImproperlyConfigured(f"in the setting {name}, {error}") from None
    return Setting(given, in_tests, modules)


def known_keys(setting: str, given: object, known: list[str]) -> dict[str, Any]:
    """A setting's dict as keyword arguments. Keys may be in capitals, as Django's own are."""
    if not isinstance(given, Mapping):
        raise ImproperlyConfigured(
            f"{setting} is a {type(given).__name__}; make it a dict with any of {', '.join(known)}"
        )
    arguments = {}
    for key, value in given.items():
        name = str(key).lower()
        if name not in known:
            raise ImproperlyConfigured(
                f"{setting} has the unknown key {key!r}; use any of {', '.join(known)}"
            )
        if name in arguments:
            raise ImproperlyConfigured(f"{setting} has the key {name!r} twice; keep one of them")
        arguments[name] = value
    return arguments
