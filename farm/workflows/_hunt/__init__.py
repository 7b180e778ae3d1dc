"""The steps of a hunt that run in the submitter."""
