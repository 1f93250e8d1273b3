"""A visitor for the quick tests, who follows links and sends forms as a browser would."""

from html.parser import HTMLParser
from urllib.parse import urljoin

from jinja2 import MemcachedBytecodeCache

from antelope_scheduler.dashboard import create_app

from ..support import PAST

USER = "support@example.com"
FUTURE = 4_102_444_800_000  # the start of the year 2100


class CompiledTemplates(dict):
    """Shared by the tests' applications, as compiling would take most of each test's time."""

    set = dict.__setitem__


COMPILED = MemcachedBytecodeCache(CompiledTemplates())


def open_app(scheduler, **options):
    app = create_app(scheduler, **{"authorize": lambda _: USER, "read_only": False} | options)
    app.jinja_env.bytecode_cache = COMPILED
    return app


def fail_tasks(scheduler, handler_name, error, infos):
    def handler(info):
        raise error

    scheduler.set_handler(handler_name, handler, retries=0)
    scheduler.add_tasks((handler_name, PAST + n, info) for n, info in enumerate(infos))
    scheduler.run_tasks()


def infos(scheduler, state="waiting"):
    return [task.task_info for task in scheduler.list_tasks(state=state)]


class Screen(HTMLParser):
    def __init__(self, client, response):
        super().__init__()
        self.client, self.response, self.status = client, response, response.status_code
        self.elements = []  # each a dict of its attributes, with its tag, text and form
        self._open, self._form = [], None
        self.feed(response.text)
        self.text = " ".join(self.elements[0]["text"].split()) if self.elements else response.text

    def handle_starttag(self, tag, attributes):
        element = dict(attributes) | {"tag": tag, "text": "", "form": self._form}
        self.elements.append(element)
        if tag == "form":
            self._form = element
        if tag in ("html", "a", "button"):
            self._open.append(element)

    def handle_endtag(self, tag):
        if tag in ("a", "button"):
            self._open.pop()

    def handle_data(self, data):
        for element in self._open:
            element["text"] += data

    def all(self, tag, text=""):
        return [each for each in self.elements if each["tag"] == tag and text in each["text"]]

    def url(self, relative):
        return urljoin(self.response.request.path, relative)

    def follow(self, text):
        return visit(self.client, self.url(self.all("a", text)[0]["href"]))

    def press(self, text, **typed):
        form = self.all("button", text)[0]["form"]
        inputs = [e for e in self.all("input") if e["form"] is form and e.get("type") != "checkbox"]
        fields = {each["name"]: each.get("value", "") for each in inputs}
        response = self.client.post(self.url(form["action"]), data=fields | typed)
        if response.location:
            return visit(self.client, self.url(response.location))
        return Screen(self.client, response)


def visit(client, url, **arguments):
    return Screen(client, client.get(url, query_string=arguments or None))
