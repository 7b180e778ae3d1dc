"""The devices of a run: finding them, starting actors on them, and waiting for them."""
