"""Contract cases: what a library answers to an invalid or empty call, and what it touches."""

from farm.measure.accuracy import accuracy_pass
from farm.measure.bench import Bench
from farm.measure.failures import CheckFailed
from farm.measure.guards import guarded_run
from farm.measure.operands import random_contents
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.errors import LibraryError
from farm.model.matrix import Fill, Operands
from farm.model.probes import PROBES, Duty, spoiled
from farm.model.result import Check, Verification

__all__ = ["contract_pass"]

_SUCCESS = "success"


def contract_pass(bench: Bench, case: Case, operands: Operands) -> Verification:
    duty = PROBES[case.probe].duty
    call = bench.backend.bind(spoiled(case), operands)
    if duty == Duty.SCALE:
        scaling = case._replace(alpha=0.0, alpha_imag=0.0)
        accuracy, digest, failure = accuracy_pass(bench, scaling, operands, call)
        if failure:
            raise failure
        return Verification(accuracy=accuracy, digest=digest, answer=_SUCCESS)

    expected = bench.backend.refusal(case.probe) if duty == Duty.REFUSE else _SUCCESS
    contents = random_contents(bench.settings.seed, case, Fill.NORMAL)
    contents.write(bench.device, operands)
    before = bench.device.digest([operands.c])
    answers = []

    def launch() -> None:
        try:
            call.launch()
            answers.append(_SUCCESS)
        except LibraryError as error:
            answers.append(error.answer or str(error))

    asking = Call(launch, call.symbol, call.prepare, call.finish)
    # A kernel that is given such arguments might fault or never end. So the call is first only
    # recorded, and is not made if it would launch any.
    kernels = bench.capture([asking]).kernels() if bench.device.kind == "gpu" else ()
    if not kernels:
        guarded_run(bench, operands, contents, [asking])
    answer = answers[-1]
    if answer != expected and (expected or answer == _SUCCESS):
        flaw = f"answered {answer}, and {expected or 'a refusal'} was expected"
    elif kernels:
        flaw = f"answered {answer}, and would launch {kernels[0].name}"
    elif bench.device.digest([operands.c]) != before:
        flaw = f"answered {answer}, and changed C"
    else:
        return Verification(answer=answer)
    what = f"with {case.probe}, the library must {duty}; it {flaw}"
    raise CheckFailed(Check.CONTRACT, what, None, [])
