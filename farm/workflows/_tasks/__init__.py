"""Tasks that run inside an actor and store no results."""
