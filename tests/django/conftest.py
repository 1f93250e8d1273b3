# Django can be set up only once in a process, so these projects' tests run in their own.
collect_ignore = ["project", "isolated", "outbox"]
