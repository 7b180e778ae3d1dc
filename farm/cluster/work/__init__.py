"""The queued work of a run: cases, retries and lost chunks. It does not use actors."""
