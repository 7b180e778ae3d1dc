"""Tests reading job files, and the messages for mistakes in them."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.model.errors import UserError
from farm.spec.tables.suite import Suite
from farm.workflows.plan import plan_job

SHAPE = 'shape = "1x2x3"\n'
KNOWN = 'known_issue = { reason = "r", waives = "exact"%s }'
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "lines, message",
    [
        (SHAPE + 'dtype = "fp61"', 'dtype: unknown dtype "fp61"; did you mean "fp16"?'),
        (SHAPE + 'dtpye = "f16"', 'unknown key "dtpye"; did you mean "dtype"?'),
        (SHAPE + 'DTYPE = "f16"', 'unknown key "DTYPE"; did you mean "dtype"?'),
        (SHAPE + 'backend = "cubls"', 'backend: unknown backend "cubls"; did you mean "cublas"?'),
        (SHAPE + 'transpose = "XY"', 'transpose: unknown transpose "XY"; choose from NN, NT'),
        (SHAPE + 'dtype = "TF32"', "dtype: tf32 is a compute type"),
        ('shape = ["1x1x1", "2x2x2"]\nparam_mask = 1\ncompute = "f16"', "no case is left"),
        (SHAPE + "dtype = []", "dtype: the list is empty"),
        (SHAPE + "alpha = nan", "alpha: NaN is neither 0 nor between"),
        (SHAPE + "beta = true", "beta: true is not a number"),
        (SHAPE + "pad = -1", "pad: -1 is outside 0 to"),
        (SHAPE + "pad = 1\nlda = 9", "pad and lda set the same thing"),
        (SHAPE + 'workspace = "32MB"', 'workspace: "32MB" is not a size'),
        (SHAPE + 'needs_gpu = "yes"', "needs_gpu: this must be true or false"),
        (SHAPE + "exclude = [{m = 1}, {mm = 1}]", 'exclude rule 2: unknown key "mm"; did you'),
        (SHAPE + "exclude = [{}]", "exclude rule 1: a rule with no keys"),
        (SHAPE + 'dtype = "f64"\ncompute = "f16"', "no case is left: no GEMM takes f64"),
        ('shape = "16x32"', 'shape: "16x32" is not a shape'),
        ("shape = [[16, 0, 4]]", "shape: in [16, 0, 4], 0 is outside 1 to 2,147,483,647"),
        ("shape = [1.5, 2, 3]", "shape: in [1.5, 2, 3], 1.5 is not a whole number"),
        ("m = 1\nn = 1", "k is missing"),
        (
            SHAPE + "threshold = 2",
            'threshold: 2 is not a percentage or a fraction; write "2%", or 0.02',
        ),
        (SHAPE + 'threshold = "0%"', "threshold: a threshold must be above 0"),
        (SHAPE + "weight = [1, 2]", "weight must be one number, or a list with one per item"),
        (SHAPE + "weight = -1", "weight: -1 is not above 0"),
        ("m = {start = 1, stop = 9, times = 1}", "m: the range's times: 1 is outside 2 to"),
        ("m = {start = 9, stop = 1}", "m: the range's stop: 1 is outside 9 to"),
        ("m = {start = 1, stop = 9, stpe = 2}", 'm: unknown key "stpe"; did you mean "step"?'),
    ],
)
def test_a_mistake_in_a_suite_names_the_file_the_suite_and_the_key(plan, lines, message):
    with pytest.raises(UserError) as raised:
        plan(lines)
    assert f'job.toml: suite "dense": {message}' in str(raised.value)


@pytest.mark.parametrize(
    "top, message",
    [
        ("sede = 1", 'unknown key "sede"; did you mean "seed"?'),
        (
            'environments.e.packages = "nvidia-cublas>=13"',
            'environment "e": packages: "nvidia-cublas>=13" must name one version',
        ),
        (
            'environments.e.packages = "nvidia-cubals==13"',
            'environment "e": packages: unknown package "nvidia-cubals"; did you mean',
        ),
        (
            'environments.e.packages = ["nvidia-cublas==13", "NVIDIA_cublas_cu12==12"]',
            'environment "e": two packages provide the same library',
        ),
        ('environments.e.rev = "main"', 'environment "e": rev is set without git'),
        (
            'environments.e.git = "--upload-pack=x"',
            'environment "e": git: "--upload-pack=x" is not',
        ),
        (
            'environments.e.git = "https://token@example.com/a.git"',
            'environment "e": git: the URL contains credentials',
        ),
        ('environments.e.packages = ["torch==2", "Torch==3"]', 'environment "e": two packages'),
        ('environments.e.wheels = "w"', 'environment "e": wheels is set without packages'),
        ("compare.budget_s = nan", "compare: budget_s: Input should be a finite number"),
        ('known_issue = { waives = "exact", m = 1 }', "known issue 1: reason: this key is missing"),
        ('known_issue = { reason = "r", m = 1 }', "known issue 1: waives: this key is missing"),
        *(
            (KNOWN % scope, "known issue 1: it would waive every case")
            for scope in ("", ', kernel = "*"', ', sku = ["L4", "?*"]', ', library = ">=0.0"')
        ),
        (KNOWN % ', suite = "dens"', 'known issue 1: unknown suite "dens"; did you mean "dense"?'),
        (KNOWN % ", library = 13.10", "known issue 1: library: write a version in quotes"),
        (KNOWN % ', driver = "580 to 590"', 'known issue 1: driver: "580 to 590" is not a version'),
        (
            KNOWN.replace("exact", "slwoer") % "",
            'known issue 1: waives: unknown check or verdict "slwoer"; did you mean "slower"?',
        ),
        ("seed = -1", "seed: Input should be greater than or equal to 0"),
        ('name = "a\\nb"', 'name: "a\\nb" is not a name'),
        (
            '[timing]\ncache = "clod"',
            'timing: cache: unknown cache mode "clod"; did you mean "cold"?',
        ),
        ("[timing]\ntimeout = 5", 'timing: unknown key "timeout"; did you mean "timeout_s"?'),
        ("[timing]\ntimeout_s = nan", "timing: timeout_s: "),
        ("[environments.rc]\nlibrary = []", 'environment "rc": unknown key "library"; did you'),
        (
            "[environments.rc]\nenv = {A = true}",
            'environment "rc": env: A: a variable\'s value must be text',
        ),
        ("[environments]\nrc = 1", 'environment "rc": this must be a table'),
        ('[[suite]]\nname = "dense"\n' + SHAPE, '2 suites are named "dense"'),
        ("[[suite]]\n" + SHAPE, "suite 1: name: this key is missing"),
        ("My nightly job", "not valid TOML: "),
    ],
)
def test_a_mistake_outside_a_suite_names_its_location(plan, top, message):
    with pytest.raises(UserError) as raised:
        plan(SHAPE, top)
    assert f"job.toml: {message}" in str(raised.value)


def test_a_file_that_is_not_a_job_is_rejected_with_the_reason(tmp_path, write_job):
    wide, huge = tmp_path / "wide.toml", tmp_path / "huge.toml"
    wide.write_text("seed = 1", encoding="utf-16")
    huge.write_bytes(bytes(17 << 20))
    for path, cause in (
        (tmp_path / "absent.toml", "No such file"),
        (tmp_path, "Is a directory"),
        (write_job(""), r"there is no \[\[suite\]\]"),
        (wide, "save it as UTF-8"),
        (huge, "at most 16 MiB"),
    ):
        with pytest.raises(UserError, match=cause):
            plan_job(path, kind="cpu")


def test_a_job_saved_on_windows_reads_like_a_clean_one(write_job):
    text = (ROOT / "jobs/smoke.toml").read_text()
    saved = write_job("\ufeff" + text.replace("\n", " \r\n\r\n"))
    assert plan_job(saved, kind="cpu")[1] == plan_job(ROOT / "jobs/smoke.toml", kind="cpu")[1]


def test_environments_keep_their_order_and_find_libraries_beside_the_job(write_job, tmp_path):
    path = write_job(f"""
        [environments.z]
        [environments.a]
        libraries = ["lib/one.so", "/two.so"]
        env = {{ THREADS = 4 }}
        [[suite]]
        name = "dense"
        {SHAPE}
    """)
    job, _ = plan_job(path, kind="cpu")
    assert [each.name for each in job.environments] == ["z", "a"]
    assert job.environments[1].libraries == (str(tmp_path / "lib/one.so"), "/two.so")
    assert (job.name, job.environments[1].env) == ("job", {"THREADS": "4"})


toml_values = st.recursive(
    st.sampled_from(
        ["0", "2", "-1", "1.5", "inf", "true", '""', '"f16"', '"2x2x2"', "2026-01-01", "9" * 400]
    ),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.dictionaries(st.sampled_from(["start", "stop", "step", "times", "m"]), inner).map(
            lambda table: "{" + ", ".join(f"{k} = {v}" for k, v in table.items()) + "}"
        )
    ),
    max_leaves=5,
)


@settings(max_examples=400)
@given(key=st.sampled_from(sorted(Suite.model_fields)), value=toml_values)
def test_any_value_gives_a_plan_that_adds_up_or_one_line_of_error(write_job, key, value):
    keys = {"name": '"s"'} | ({} if key == "shape" else dict.fromkeys("mnk", "2")) | {key: value}
    path = write_job("[[suite]]\n" + "".join(f"{k} = {v}\n" for k, v in keys.items()))
    try:
        (suite,) = plan_job(path, kind="gpu")[1].suites
    except UserError as error:
        assert str(error).startswith(f"{path}: suite ") and "\n" not in str(error)
    else:
        assert suite.written == suite.kept + suite.dropped.total()


def test_a_weight_applies_per_suite_or_per_shape(plan):
    found = plan('shape = ["1x1x1", "2x2x2", "1x1x1"]\nweight = [1, 5, 2]\nbeta = [0, 1]')
    assert [entry.weight for entry in found.entries] == [3, 3, 5, 5]
    assert plan("m = 1\nn = 1\nk = 1\nweight = 0.5").entries[0].weight == 0.5


@pytest.mark.parametrize(
    "top, on_gpu", [("", 6), ("timing.setups = 3", 3), ("environments = { a = {}, b = {} }", 3)]
)
def test_a_single_environment_gets_more_replicates_on_a_gpu(write_job, top, on_gpu):
    job, _ = plan_job(write_job(f'{top}\n[[suite]]\nname = "s"\n{SHAPE}'), kind="gpu")
    assert (job.settings_on("gpu").setups, job.settings_on("cpu").setups) == (on_gpu, 3)


@pytest.mark.parametrize("written, count", [('"fast"', 2), ('" Precise"', 6), ("9", 9), ('"9"', 9)])
def test_replicates_are_given_by_name_or_by_number(write_job, written, count):
    job, _ = plan_job(write_job(f'timing.setups = {written}\n[[suite]]\nname = "s"\n{SHAPE}'))
    assert job.settings_on("gpu").setups == job.settings_on("cpu").setups == count


@pytest.mark.parametrize("written", ['"quick"', '""', "0", "101", '"-1"', "2.5", "true", "[2]"])
def test_other_values_of_setups_are_rejected(write_job, written):
    with pytest.raises(UserError, match="setups"):
        plan_job(write_job(f'timing.setups = {written}\n[[suite]]\nname = "s"\n{SHAPE}'))


def test_the_nightly_has_thousands_of_cases_and_the_base_shapes():
    cases = [each.case for each in plan_job(ROOT / "jobs/nightly.toml", kind="gpu")[1].entries]
    assert len(cases) > 2000
    for shape in ("16x32x64", "255x255x255", "1041x2047x9999", "1041x1x9999", "1041x999x1"):
        floats = (c for c in cases if c.shape == shape and c.dtype in ("f64", "f32", "f16", "bf16"))
        found = {(c.dtype, c.out_dtype, c.compute, c.transpose) for c in floats}
        assert len(found) == 8 * 4


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(ROOT.glob("[jb]*/*.toml")) if not path.stem.endswith("-policy")],
)
def test_shipped_jobs_plan_on_either_device_and_are_named_after_their_files(path):
    for kind in ("cpu", "gpu"):
        job, found = plan_job(path, kind=kind)
        only_on_gpu = kind == "cpu" and path.stem in (
            "burn-in",
            "cublaslt",
            "deep-gemm",
            "deepbench",
            "deepseek",
            "llm",
        )
        assert bool(found.entries) != only_on_gpu and job.name == path.stem


@pytest.mark.parametrize(
    "text, ending",
    [
        ("```toml\nseed = 1", "(at line 1, column 1)"),
        ("seed = 1\r\nname =\u00a0'a'\r\n", "(at line 2, column 7): there is a no-break space"),
        ("name = \u201ca\u201d", "there is a left double quotation mark"),
        ("seed = [1,", "(at end of document)"),
    ],
)
def test_a_syntax_error_gives_its_position_and_names_a_pasted_character(write_job, text, ending):
    with pytest.raises(UserError) as raised:
        plan_job(write_job(text), kind="gpu")
    assert str(raised.value).endswith(ending)


@pytest.mark.parametrize(
    "line",
    [
        'env = { TOKEN = "hunter2 }',
        "env = { TOKEN = hunter2 }",
        "env = { TOKEN = \u201chunter2\u201d }",
        'env = { TOKEN = ["hunter2"] }',
        'env = { TOKEN.KEY = "hunter2" }',
        'env = { "TOKEN=hunter2" = "" }',
        'env = "TOKEN=hunter2"',
        'env = ["TOKEN=hunter2"]',
        "python = = 1  # hunter2",
    ],
)
def test_a_mistake_in_env_is_reported_without_its_secret(plan, line):
    with pytest.raises(UserError, match=r"line 2|env: ") as raised:
        plan('shape = "8x8x8"', top=f"[environments.a]\n{line}")
    assert "hunter2" not in str(raised.value)
