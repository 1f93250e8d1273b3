"""What the workers' journal shows."""

import math
from collections import Counter, defaultdict
from operator import itemgetter

from . import workload as w


class Journal:
    """`failed` has the numbers of the tasks that lie failed. `freezes` are pids with times."""

    def __init__(self, notes, application, failed, freezes):
        self._application, self._failed, self._freezes = application, failed, freezes
        self._runs = Counter()  # by a job's number and attempt
        self._last_run = {}
        self._spans = defaultdict(list)  # by kind
        for kind, *words in map(str.split, notes):
            if kind == "job":
                n = int(words[0])
                self._runs[n, int(words[1])] += 1
                self._last_run[n] = float(words[2])
            elif kind != "wrong-data":
                n, began, ended, pid = words
                self._spans[kind].append((float(began), float(ended), int(n), int(pid)))
        self._ran = {kind: {span[2] for span in spans} for kind, spans in self._spans.items()}

    def figures(self):
        work, moved_to = self._application.work, self._application.moved_to
        removed_at = self._application.removed_at
        renewals = self._undisturbed("renew")
        waits = (at - moved_to.get(n, work.due(n)) for n, at in self._last_run.items())
        return {
            "lost": sum(map(self._is_lost, range(work.count))),
            "started over 100 ms after removal": sum(
                began > removed_at[n] + 0.1 for began, _, n in self._undisturbed("cancelled")
            ),
            "beside itself": sum(
                _overruns([span for span in renewals if span[2] == n], 1) for n in range(w.CHAINS)
            ),
            "over the limit": _overruns(self._undisturbed("limited"), w.LIMIT),
            "over a tenant's allowance": self._over_a_tenants_allowance(),
            "holds": len(self._spans["hold"]),
            "second turns": self._second_turns(),
            "duplicate adds": len(self._spans["duplicated"]),
            # A task that is moved after it has run is meant to run again.
            "repeated": sum(runs - 1 for (n, _), runs in self._runs.items() if n % 1000 != w.MOVED),
            "failed for killing workers": sum(n % 10_000 != w.DOOMED for n in self._failed),
            "renewals": len(renewals),
            "longest recovery in seconds": round(max(waits), 1),
        }

    def _over_a_tenants_allowance(self):
        """A hold counts as an attempt that lasts until its end, so nothing may start during it."""
        spans = self._undisturbed("hook")
        spans += ((began, ends - 0.002, n) for began, ends, n in self._undisturbed("hold"))
        return sum(
            _overruns([span for span in spans if w.tenant(span[2]) == tenant], 1)
            for tenant in range(w.TENANTS)
        )

    def _second_turns(self):
        """A duplicate may run only if it came after its task was done, as from a frozen worker."""
        done_at = {n: began for began, _, n, _ in sorted(self._spans["charged"], reverse=True)}
        added_at = {
            n: ended for _, ended, n, _ in sorted(self._spans["duplicated"], key=itemgetter(1))
        }
        ran = self._ran.get("second-turn", set()) - self._failed
        return sum(added_at.get(n, 0) < done_at.get(n, math.inf) for n in ran)

    def _is_lost(self, n):
        """Every task was stored before the first fault, so each surviving server had it."""
        kind = n % 1000
        if n in self._failed or kind in (w.CANCELLED, w.UNWANTED):
            return False
        if kind == w.MOVED:
            return self._last_run.get(n, 0) < self._application.moved_to[n]
        if kind == w.LIMITED:
            return n not in self._ran.get("limited", ())
        if kind in w.HOOKS:
            return n not in self._ran.get("hook", ())
        if kind == w.DUPLICATED:
            return n not in self._ran.get("charged", ())
        if kind == w.REVOKED:  # It was removed only once it had been seen among the failed.
            return n not in self._application.removed_at
        if kind == w.REDEEMED:
            return n not in self._ran.get("redeemed", ())
        last_attempt = 2 if kind == w.RETRIED else 1
        return n % 10_000 == w.DOOMED or not self._runs[n, last_attempt]

    def _undisturbed(self, kind):
        """The attempts, other than those of a frozen worker or of a claim that was forgotten."""
        host = self._application.host

        def was_frozen(pid, began, ended):
            earliest = began - w.LEASE - 1.1
            return any(pid == frozen and earliest < at < ended for frozen, at in self._freezes)

        return [
            (began, ended, n)
            for began, ended, n, pid in self._spans[kind]
            if not was_frozen(pid, began, ended) and not host.may_have_forgotten(began, ended)
        ]


def _overruns(spans, most):
    """How many began while `most` others were running."""
    changes = [(began, 1) for began, *_ in spans] + [(ended, -1) for _, ended, *_ in spans]
    running = count = 0
    for _, change in sorted(changes):
        running += change
        if change > 0 and running > most:
            count += 1
    return count
