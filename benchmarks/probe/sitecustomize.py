"""Records where a run's time goes, in every process that has this folder on PYTHONPATH.

Each line that it appends to the file $PROBE_LOG has a kind of work and its seconds. If
$PROBE_PRELOAD names a job, each case of that job is called once while the environment loads.
"""

import os
import sys
import time

_STARTED = time.perf_counter()


def _record(kind, started):
    os.write(_log, f"{kind} {time.perf_counter() - started}\n".encode())


def _timed(kind, function):
    """Wrap the function, so that the time of each call is recorded as this kind of work."""

    def wrapper(*arguments):
        started = time.perf_counter()
        result = function(*arguments)
        _record(kind, started)
        return result

    return wrapper


def _preload(benches, job):
    from farm.workflows.plan import plan_job

    for entry in plan_job(job, kind="gpu")[1].entries:
        bench = benches[entry.case.backend]
        bench.run([bench.backend.bind(entry.case, bench.place(entry.case))])


def _probe_measuring_process():
    from farm.measure.process import server

    open_benches = server.open_benches

    def load(*arguments):
        benches = open_benches(*arguments)
        if job := os.environ.get("PROBE_PRELOAD"):
            _preload(benches, job)
        return benches

    server.open_benches, server.serve = load, _timed("measuring", server.serve)
    server.Cooldown.wait = _timed("cooldown", server.Cooldown.wait)


def _probe_actor():
    from farm.worker.process import MeasuringProcess

    MeasuringProcess.stop = _timed("ending", MeasuringProcess.stop)
    MeasuringProcess.await_ready = _timed("loading", MeasuringProcess.await_ready)


def _probe_submitter():
    import ray

    init = ray.init
    ray.init = lambda **options: _record("planning", _STARTED) or init(**options)


# A process is recognized by one word of its command line. default_worker.py is Ray's.
_PROBES = {
    "launch.py": _probe_measuring_process,
    "default_worker.py": _probe_actor,
    "submit": _probe_submitter,
}
for _name in _PROBES.keys() & {word.rpartition("/")[2] for word in sys.orig_argv}:
    _log = os.open(os.environ["PROBE_LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    _PROBES[_name]()
