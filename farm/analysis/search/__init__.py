"""Analysis for `farm hunt` and `farm bisect`."""
