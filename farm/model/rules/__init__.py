"""The rules that results are judged by: verdicts, thresholds, policies and known issues."""
