"""SQL over a published dataset."""
