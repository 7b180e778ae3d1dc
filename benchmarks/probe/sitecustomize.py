"""Notes where a run's time goes, in the processes that have this folder on their path.

Each line of the file $PROBE_LOG is a kind of work and its seconds. If $PROBE_PRELOAD names a job,
each of its cases is called once while the environment loads.
"""

import os
import sys
import time

_BEGAN = time.perf_counter()


def _note(kind, began):
    os.write(_log, f"{kind} {time.perf_counter() - began}\n".encode())


def _noted(kind, function):
    def noted(*arguments):
        began = time.perf_counter()
        answer = function(*arguments)
        _note(kind, began)
        return answer

    return noted


def _preload(benches, job):
    from farm.workflows.plan import plan_job

    for entry in plan_job(job, kind="gpu")[1].entries:
        bench = benches[entry.case.backend]
        bench.run([bench.backend.bind(entry.case, bench.place(entry.case))])


def _probe_child():
    from farm.measure.process import server

    load_environment = server.load_environment

    def load(*arguments):
        benches = load_environment(*arguments)
        if job := os.environ.get("PROBE_PRELOAD"):
            _preload(benches, job)
        _note("loading", _BEGAN)
        return benches

    server.load_environment, server.serve = load, _noted("measuring", server.serve)
    server.Cooldown.wait = _noted("resting", server.Cooldown.wait)


def _probe_actor():
    from farm.worker.process import MeasuringProcess

    MeasuringProcess.stop = _noted("ending", MeasuringProcess.stop)


def _probe_submitter():
    import ray

    init = ray.init
    ray.init = lambda **options: _note("planning", _BEGAN) or init(**options)


_PROBES = {"launch.py": _probe_child, "default_worker.py": _probe_actor, "submit": _probe_submitter}
for _name in _PROBES.keys() & {word.rpartition("/")[2] for word in sys.orig_argv}:
    _log = os.open(os.environ["PROBE_LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    _PROBES[_name]()
