"""Checks contract cases: how a library answers an invalid or empty call, and what it writes."""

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
    """Make the call of a contract case, and raise CheckFailed if the library mishandles it."""
    expectation = PROBES[case.probe].expectation
    call = bench.bind(with_invalid_argument(case), operands)
    if expectation == Expectation.SCALE:
        without_product = case._replace(alpha=0.0, alpha_imag=0.0)
        accuracy, digest, failure = accuracy_pass(bench, without_product, operands, call)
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
            # This counts as an answer. Otherwise the case would be unsupported and never checked.
            answers.append(str(error))

    recording_call = Call(launch, call.symbol, call.prepare, call.finish)
    # A kernel that gets such arguments might fault or never finish. So on a GPU, the call is first
    # only captured in a graph. It is run only if it gave the expected answer and would launch no
    # kernel. A call that cannot be captured is made directly.
    is_captured = bench.device.kind == "gpu" and call.capturable
    kernels = bench.capture([recording_call]).kernels() if is_captured else ()
    if not kernels and all(_is_expected(answer, expected) for answer in answers):
        guarded_run(bench, operands, contents, [recording_call])
    answer = answers[-1]
    observed = f"answered {answer}" + (f" and would launch {kernels[0].name}" if kernels else "")
    if not _is_expected(answer, expected):
        observed += f", where {expected or 'a refusal'} was expected"
    elif bench.device.digest(operands.c) != before:
        observed += " and changed C"
    elif not kernels:
        return Verification(answer=answer)
    problem = f"with {case.probe}, the library must {expectation}; it {observed}"
    raise CheckFailed(Check.CONTRACT, problem, None, [])


def _is_expected(answer: str, expected: str | None) -> bool:
    """Return whether the answer is the expected one. If `expected` is None, any error is."""
    return answer == expected if expected else answer != _SUCCESS
