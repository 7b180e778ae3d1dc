"""Tests how reports, selectors, known issues and the dashboard use the loaded distributions."""

from dataclasses import replace

import pytest

from farm.analysis.history.versions import run_stacks
from farm.analysis.tracking.changes import changes_text
from farm.model.errors import UserError
from farm.model.rules.known_issue import KnownIssue
from farm.store.location import Store
from farm.store.manifests import list_runs
from farm.workflows.compare import compare
from farm.workflows.qualify import qualify
from farm.workflows.results import label_run, load_results
from tests.support.comparisons import add_run, on, result

OLD, NEW = "package=torch==2.10.0", "package=Torch==2.11.0"


def add_release(folder, version, outcome="pass", **fields):
    facts = {"packages": f"torch=={version}", "distributions": f"numpy==2.4.6, torch=={version}"}
    results = on([result(1), result(2, outcome=outcome)])
    add_run(
        folder, [replace(e, fingerprint=replace(e.fingerprint, **facts)) for e in results], **fields
    )


def test_a_package_selects_runs_and_shows_as_their_difference(tmp_path, write_job):
    add_release(tmp_path, "2.10.0")
    add_release(tmp_path, "2.11.0")
    found = compare(OLD, NEW, store=tmp_path)
    first = found.differences[0]
    assert (first.field, first.base, first.candidate) == ("torch", "2.10.0", "2.11.0")
    assert (found.exit_code, found.warnings, len(load_results(NEW, store=tmp_path))) == (0, [], 2)
    policy = write_job(f'baseline = "{OLD}"\ncandidate = "{NEW}"\nskus = "H100"')
    gate = qualify(policy, store=tmp_path)
    assert gate.exit_code == 0 and not gate.skus[0].comparison.notes
    old, new = (stack.version for stack in run_stacks(list_runs(Store(tmp_path))))
    assert (old.title_versus(new), new.title_versus(old)) == ("torch 2.10.0", "torch 2.11.0")
    for selector, message in (("package=torch", "names no version"), (OLD[:-2], "torch==2.10.0")):
        with pytest.raises(UserError, match=message):
            load_results(selector, store=tmp_path)


@pytest.mark.parametrize(
    "packages, code", [({"torch": "2.11"}, 0), ({"torch": ">2.11"}, 1), ({"triton": ">=1"}, 1)]
)
def test_a_known_issue_can_name_the_versions_of_a_package(tmp_path, packages, code):
    add_release(tmp_path, "2.10.0")
    issue = KnownIssue("a fault", ("exact",), distributions=packages)
    add_release(tmp_path, "2.11.0", "exact", known_issues=(issue,))
    assert compare(OLD, NEW, store=tmp_path).exit_code == code


def test_a_label_named_commit_can_still_be_set_and_selected(tmp_path):
    add_release(tmp_path, "2.10.0")
    label_run("latest", {"commit": "abc"}, store=tmp_path)
    assert len(load_results("commit=abc", store=tmp_path)) == 2


def test_a_new_build_of_one_backend_is_not_hidden_by_the_others(tmp_path):
    def built(m, backend, build):
        (each,) = on([result(m, backend=backend)])
        library = replace(each.fingerprint.library, library_build_id=build)
        return replace(
            each, fingerprint=replace(each.fingerprint, backend=backend, library=library)
        )

    for build in ("1" * 16, "9" * 16):
        add_run(tmp_path, [built(1, "blas", "5" * 16), built(2, "cupy", build)])
    found = compare("latest~1", "latest", store=tmp_path)
    assert changes_text(found.differences) == "library build 111111111111 → 999999999999"
    add_run(tmp_path, [built(1, "blas", "6" * 16), built(2, "cupy", "a" * 16)])
    found = compare("latest~1", "latest", store=tmp_path)
    both = "library build 555555555555, 999999999999 → 666666666666, aaaaaaaaaaaa"
    assert changes_text(found.differences) == both


@pytest.mark.parametrize(("commit", "warnings"), [("abc", 1), ("def", 0)])
def test_two_environments_with_the_same_commit_get_a_warning(tmp_path, commit, warnings):
    (plain,), sides = on([result(1)]), {"main": "abc", "pr": commit}
    fingerprints = [replace(plain.fingerprint, environment=x, commit=sides[x]) for x in sides]
    add_run(
        tmp_path, [replace(plain, environment=x.environment, fingerprint=x) for x in fingerprints]
    )
    found = compare("environment=main", "environment=pr", store=tmp_path)
    assert sum("the same commit" in each for each in found.warnings) == warnings
