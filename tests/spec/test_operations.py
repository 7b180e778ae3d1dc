"""Tests the job keys for batches, types, contractions, passes, instances and API contracts."""

from importlib.resources import files

import pytest

from farm.model.errors import UserError
from farm.model.invalid_calls import PROBES
from farm.workflows.plan import plan_job

SHAPE = 'shape = "4x6x8"\n'
CONTRACTION = 'kind = "contraction"\nshape = { g = [2], m = [3, 4], n = 5, k = [6] }\n'


def cases(plan):
    return [entry.case for entry in plan.entries]


def shipped(name, **options):
    return plan_job(files("jobs") / f"{name}.toml", kind="gpu", **options)[1]


def test_the_second_bit_keeps_the_two_batched_contractions():
    plan = shipped("contraction")
    assert [suite.name for suite in plan.suites] == ["base", "tiny", "pad-m", "pad-n", "pad-k"]
    assert [case.shape for case in cases(plan)[-3:]] == ["130x256x256", "128x66x256", "128x64x258"]
    kept = shipped("contraction", param_mask=0x2).entries
    assert [(each.suite, each.case.modes, each.case.dtype, each.case.d) for each in kept] == [
        ("base", "4;4,128;4,16,32;256", "f16", "add"),
        ("tiny", "2;4,8;2,2,8;32", "f16", "add"),
    ]


def test_the_nightly_has_every_kind_and_nothing_that_may_fault_a_device():
    found = cases(shipped("nightly"))
    assert {case.kind for case in found} == {"gemm", "grouped", "contraction", "sparse", "contract"}
    assert {case.backend for case in found} == {"cublas", "cublaslt", "cusparselt", "cupy"}
    nulls = {(c.probe, c.pointer_mode) for c in found if c.probe.startswith("null")}
    assert nulls == {("null_handle", "host"), ("null_handle", "device"), ("null_alpha", "host")}


@pytest.mark.parametrize(
    "lines, expected",
    [
        ("", ["TN 3x2x5", "NN 5x2x3", "NT 5x3x2"]),
        ('batch = 4\ntranspose = "TN"', ["TN 2x3x5", "NN 5x3x2", "NT 5x2x3"]),
        ("batch = 4", ["NN 2x3x5", "TN 5x3x2", "NT 2x5x3"]),
    ],
)
def test_passes_expand_a_layer_or_an_attention_product(plan, lines, expected):
    passes = 'passes = ["forward", "dgrad", "wgrad"]\nshape = ["2x3x5", "9x9x1"]\nweight = [7, 1]\n'
    entries = plan(passes + lines).entries[:3]
    assert [f"{each.case.transpose} {each.case.shape}" for each in entries] == expected
    assert [each.weight for each in entries] == [7] * 3


@pytest.mark.parametrize(
    "spellings",
    [
        [SHAPE + 'dtype = "int8"', SHAPE + 'dtype = "i8"\nout_dtype = "INT32"\ncompute = "i32"'],
        [SHAPE + 'dtype = "e5m2"', SHAPE + 'dtype = "float8_e5m2"\nb_dtype = "e4m3"'],
        [SHAPE + 'dtype = "fp8"', SHAPE + 'dtype = "e4m3"\nb_dtype = "e4m3"'],
        [SHAPE + f'dtype = "c64"\nalpha = "{text}"' for text in ("1-2j", "1.0 - 2i", "(1-2J)")],
        [SHAPE, SHAPE + 'alpha = "1+0j"', SHAPE + "batch = 1\ngap = 4\nstride_a = 0"],
        [SHAPE + f'epilogue = "{text}"' for text in ("bias_gelu", "GELU_BIAS", "bias+gelu")],
        [SHAPE + f"algo = {text}" for text in ('"all"', "-1")],
        [SHAPE + f"algo = {text}" for text in ('"id=6 tile=2"', "{ tile = 2, id = 6 }")],
        [CONTRACTION, 'kind = "contraction"\nshape = "(2; 3,4; 5; 6)"\nd = 1'],
        [CONTRACTION + f"d = {d}" for d in ('["add", "mul"]', '"add+multiply"', '[["add", "*"]]')],
        [CONTRACTION + f"d = {d}" for d in ('"none"', "0", "[]")],
    ],
)
def test_different_spellings_give_the_same_case(plan, spellings):
    (only,) = {tuple(case.id for case in cases(plan(lines))) for lines in spellings}
    assert len(only) == 1


def test_each_kind_has_its_own_defaults(plan):
    for device, backend in (("gpu", "cusparselt"), ("cpu", "blas")):
        (case,) = cases(plan(SHAPE + 'kind = "sparse"', kind=device))
        assert (case.backend, case.dtype, case.layout) == (backend, "f16", "row")
    safe = {case.probe for case in cases(plan('kind = "contract"'))}
    assert set(PROBES) - safe == {"null_a", "null_b", "null_c"}
    on_device = {case.probe for case in cases(plan('kind = "contract"\npointer_mode = "device"'))}
    assert safe - on_device == {"null_alpha", "null_beta"}
    assert len(cases(plan('kind = "contract"\ndevice_faults = true'))) == len(PROBES)


@pytest.mark.parametrize(
    "strides, kept",
    [
        ("stride_a = [0, 31, 32]", [0, 32]),
        ("lda = 12\nstride_a = [3, 4, 5, 87, 88]", [4, 88]),
        ("stride_c = [0, 24]", [-1]),
    ],
)
def test_matrices_may_be_interleaved_or_shared_but_not_overlap(plan, strides, kept):
    assert [case.stride_a for case in cases(plan(f"{SHAPE}batch = 3\n{strides}"))] == kept


def test_a_disabled_suite_is_listed_and_runs_only_when_asked_for(plan):
    lines = f'{SHAPE}[[suite]]\nname = "off"\nenabled = false\nreason = "hangs"\nshape = "1x1x1"'
    found = plan(lines)
    assert [(s.kept, s.disabled) for s in found.suites] == [(1, None), (0, "hangs")]
    assert [s.kept for s in plan(lines, include_disabled=True).suites] == [1, 1]


@pytest.mark.parametrize("index, algo", [(None, "3"), (0, "0"), (-1, "all")])
def test_an_instance_index_replaces_algo(plan, index, algo):
    lines = f'{SHAPE}algo = 3\n[[suite]]\nname = "c"\nkind = "contract"\nprobe = "zero_m"'
    assert [case.algo for case in cases(plan(lines, instance_index=index))] == [algo, "default"]


def test_exclude_rules_match_complex_scalars_and_contractions(plan):
    lines = f'{SHAPE}dtype = "c64"\nalpha = [1, "1+1j"]\nexclude = {{ alpha = 1 }}'
    assert [case.scalars[0] for case in cases(plan(lines))] == [1 + 1j]
    lines = 'kind = "contraction"\nshape = ["1;2,3;4;5", "1;6;4;5"]\nexclude.shape = "1;6;4;5"'
    assert [case.modes for case in cases(plan(lines))] == ["1;2,3;4;5"]


@pytest.mark.parametrize(
    "lines, words",
    [
        (SHAPE + 'transpose = "CN"', "C needs a complex type"),
        (SHAPE + 'alpha = "1+2j"', "complex scalar needs"),
        (SHAPE + 'alpha = "one"', "is not a number"),
        (SHAPE + 'dtype = "i8"\nalpha = 0.5', "whole number"),
        (SHAPE + 'dtype = "e4m3"\nbeta = 1', "beta must be 0"),
        (SHAPE + "scale_a = 2", "only an 8-bit float"),
        (SHAPE + 'dtype = "e4m3"\nscale_a = 0', "not between"),
        (SHAPE + 'dtype = "c64"\nepilogue = "relu"', "needs real floats"),
        (SHAPE + "stride_a = 64", "stride_a needs a batch"),
        (SHAPE + 'algo = "best"', "is not an algorithm"),
        (SHAPE + 'algo = "id=1 tiles=2"', 'did you mean "tile"'),
        (SHAPE + 'algo = "tile=2"', "needs an id"),
        (SHAPE + "enabled = false", "needs a reason"),
        (SHAPE + 'kind = ["gemm", "sparse"]', "one kind"),
        (SHAPE + 'einsum = "mk,nk->mn"', 'belongs to "contraction"'),
        (SHAPE + "device_faults = true", 'belongs to kind "contract"'),
        (SHAPE + 'passes = "dgrad"\ntranspose = "TN"', "their own transposes"),
        (SHAPE + 'passes = "dgrad"\nlda = 9', "cannot have one value for all passes"),
        (SHAPE + 'kind = "contraction"', "no other kind accepts, shapes such as"),
        ("shape = { m = 1, n = 2, k = 3 }", "no other kind accepts, shapes such as"),
        ('kind = "contraction"\nshape = { m = 1, n = 2 }', "is missing the group k"),
        ('kind = "contraction"\nshape = "1;65536,65536;1;1"', "a group has more than"),
        (CONTRACTION + "beta = 1", 'beta does not apply to kind "contraction"'),
        (CONTRACTION + 'einsum = "gabk,gck"', "is not an einsum"),
        (CONTRACTION + 'einsum = "gabk,gck->gac"', "b must be in two or three"),
        (CONTRACTION + 'einsum = "gak,gck->gac"', "number of m modes"),
        (CONTRACTION + "d = 33", "outside 0 to 32"),
        (SHAPE + 'backend = "mine.py"', "names no function"),
        (SHAPE + 'backend = "mine.py:gemm"', "mine.py: No such file"),
        (SHAPE + 'backend = "not_installed:gemm"', "is installed"),
    ],
)
def test_a_mistake_is_explained(plan, lines, words):
    with pytest.raises(UserError, match=words):
        plan(lines)
