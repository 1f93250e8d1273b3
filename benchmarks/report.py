"""The page and the chart. `rounds` maps each figure's name to its value in each round."""

import json
import os
import platform
import subprocess
from importlib.metadata import version
from statistics import median

import antelope_scheduler

from .cases import PEER_FOLDER, PEER_PYTHON
from .rows import COMPARED, PEERS, SECTIONS

CONTENDERS = {"ours": "antelope-scheduler", **PEERS}
BASELINES = {"bare": "bare redis-py", "node": "Node", **PEERS}
METHOD = """\
Each case runs in a fresh process, against a Redis of its own on loopback TCP, with persistence off.
The contenders take turns within a round, and each drain checks that every task ran once. A figure
is the median of its rounds, and a ratio compares figures of the same round.

Unless a row says otherwise, an info is 120 bytes of JSON with a random id, and due times are
distinct. Lateness is measured on 300 tasks that are due 13 ms apart.
[Performance](../docs/performance.md#method) says what the baselines and the peers do.\
"""


def setting(server, with_peers):
    """The machine and the versions."""
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    info = server.db.info()
    kind = "valkey" if "valkey_version" in info else "redis"
    text = (
        f"antelope-scheduler {antelope_scheduler.__version__} was measured on {os.cpu_count()} "
        f"{platform.machine()} cores with {gigabytes:.0f} GB of memory, with {platform.system()}, "
        f"Python {platform.python_version()}, redis-py {version('redis')} and "
        f"{kind.title()} {info[f'{kind}_version']}."
    )
    return f"{text}\nThe peers were {_peer_versions()}." if with_peers else text


def _peer_versions():
    listed = subprocess.check_output([PEER_PYTHON, "-m", "pip", "list", "--format=json"])
    versions = {each["name"].lower(): each["version"] for each in json.loads(listed)}
    versions["docket"] = versions["pydocket"]
    bullmq = json.loads((PEER_FOLDER / "node_modules/bullmq/package.json").read_text())
    versions["bullmq"] = bullmq["version"]
    node = subprocess.check_output(["node", "--version"], text=True).strip()
    named = ", ".join(f"{label} {versions[name]}" for name, label in PEERS.items())
    return f"{named} on Node {node}, and procrastinate {versions['procrastinate']}"


def page(arguments, setting, rounds, skipped, failed):
    command = f'make bench ARGS="{arguments}"' if arguments else "make bench"
    paragraphs = ["# Benchmark results", f"`{command}` wrote this page.", setting]
    for what, cases in (("were left out", skipped), ("failed", failed)):
        if cases:
            paragraphs.append(f"These cases {what}: {', '.join(f'`{c}`' for c in cases)}.")
    return "\n\n".join([*paragraphs, "## Method", METHOD, "## Results"]) + f"\n{table(rounds)}\n"


def number(value, unit=""):
    return f"{float(f'{value:.3g}'):,.0f}{unit}" if value >= 100 else f"{value:.3g}{unit}"


def table(rounds):
    lines = []
    if any(name.startswith(tuple(PEERS)) for name in rounds):
        lines += _heading("Against the peers", "", *(heading for heading, _, _ in COMPARED))
        for who, label in CONTENDERS.items():
            figures = ((rounds.get(f"{who}.{figure}"), unit) for _, figure, unit in COMPARED)
            lines.append(
                _line(label, *(number(median(v), unit) if v else "" for v, unit in figures))
            )
    for title, rows in SECTIONS.items():
        if measured := [row for row in rows if row.figure in rounds]:
            lines += _heading(title, "Work", "Median", "Rounds", "Range", "Ratio")
            lines += [_row(row, rounds) for row in measured]
    return "\n".join(lines)


def _row(row, rounds):
    values, ratio = rounds[row.figure], ""
    if baseline := rounds.get(row.versus):
        # One of the two may have run in more rounds, but both began with the first.
        times = median(ours / theirs for ours, theirs in zip(values, baseline, strict=False))
        ratio = f"{times:.2f}x {row.versus_label or BASELINES[row.versus.partition('.')[0]]}"
    spread = f"{number(min(values))} to {number(max(values))}" if len(values) > 1 else ""
    return _line(row.label, number(median(values), row.unit), str(len(values)), spread, ratio)


def _heading(title, *columns):
    return ["", f"### {title}", "", _line(*columns), _line(*["---"] * len(columns))]


def _line(*cells):
    return "| " + " | ".join(cells) + " |"


def chart(rounds):
    """An SVG with one panel of bars for each comparison."""
    shapes, y = [], 0
    for heading, figure, unit in COMPARED[:3]:
        measured = {label: rounds.get(f"{who}.{figure}") for who, label in CONTENDERS.items()}
        values = {label: median(each) for label, each in measured.items() if each}
        better = "more" if unit == "/s" else "less"
        y += 34
        shapes.append(
            f'<text x="12" y="{y}" font-weight="bold">{heading} ({better} is better)</text>'
        )
        for label, value in values.items():
            y += 22
            width = max(1, 400 * value / max(values.values()))
            colour = "#c2571a" if label == CONTENDERS["ours"] else "#8a94a0"
            shapes += [
                f'<text x="150" y="{y}" text-anchor="end">{label}</text>',
                f'<rect x="160" y="{y - 12}" width="{width:.0f}" height="15" fill="{colour}"/>',
                f'<text x="{166 + width:.0f}" y="{y}">{number(value, unit)}</text>',
            ]
    size = f'width="670" height="{y + 18}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>", ""])
