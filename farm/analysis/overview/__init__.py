"""Works out the overall status of a store, which the dashboard shows."""
