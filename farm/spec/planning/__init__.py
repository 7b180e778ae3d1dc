"""Expands a job's suites into a list of cases.

Do not change the reasons for dropping a case, not even by one character. They are the keys of
`SuiteCount.dropped`, which manifests store, and `--resume` refuses a run if a new plan differs from
the stored one.
"""
