"""The steps of a run, which `farm submit` and other commands share."""
