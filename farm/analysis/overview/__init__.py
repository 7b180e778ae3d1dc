"""The overall status of a store, as the dashboard shows it."""
