"""The saved form of a workflow: a JSON document, and tables beside it."""
