"""Contract cases: what a library answers to an invalid or empty call, and what it touches."""

from farm.measure.bench import Bench
from farm.measure.oracle.accuracy import accuracy_pass
from farm.measure.oracle.failures import CheckFailed
from farm.measure.oracle.guards import guarded_run
from farm.measure.oracle.operands import random_contents
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.errors import LibraryError, Unsupported
from farm.model.invalid_calls import PROBES, Expectation, with_invalid_argument
from farm.model.matrix import Fill, Operands
from farm.model.run.result import Check, Verification

__all__ = ["contract_pass"]

_SUCCESS = "success"


def contract_pass(bench: Bench, case: Case, operands: Operands) -> Verification:
    expectation = PROBES[case.probe].expectation
    call = bench.backend.bind(with_invalid_argument(case), operands)
    if expectation == Expectation.SCALE:
        scaling = case._replace(alpha=0.0, alpha_imag=0.0)
        accuracy, digest, failure = accuracy_pass(bench, scaling, operands, call)
        if failure:
            raise failure
        return Verification(accuracy=accuracy, digest=digest, answer=_SUCCESS)

    expected = bench.backend.refusal(case.probe) if expectation == Expectation.REFUSE else _SUCCESS
    contents = random_contents(bench.settings.seed, case, Fill.NORMAL)
    contents.write(bench.device, operands)
    before = bench.device.digest(operands.c)
    answers = []

    def launch() -> None:
        try:
            call.launch()
            answers.append(_SUCCESS)
        except LibraryError as error:
            answers.append(error.answer or str(error))
        except Unsupported as error:
            # It would otherwise leave the call unjudged.
            answers.append(str(error))

    asking = Call(launch, call.symbol, call.prepare, call.finish)
    # A kernel that is given such arguments might fault or never end. So on a GPU the call is first
    # only recorded, and is made only if it then answers rightly and would launch nothing.
    kernels = bench.capture([asking]).kernels() if bench.device.kind == "gpu" else ()
    if not kernels and all(_is_right(answer, expected) for answer in answers):
        guarded_run(bench, operands, contents, [asking])
    answer = answers[-1]
    flaw = f"answered {answer}" + (f" and would launch {kernels[0].name}" if kernels else "")
    if not _is_right(answer, expected):
        flaw += f", where {expected or 'a refusal'} was expected"
    elif bench.device.digest(operands.c) != before:
        flaw += " and changed C"
    elif not kernels:
        return Verification(answer=answer)
    what = f"with {case.probe}, the library must {expectation}; it {flaw}"
    raise CheckFailed(Check.CONTRACT, what, None, [])


def _is_right(answer: str, expected: str | None) -> bool:
    return answer == expected if expected else answer != _SUCCESS
