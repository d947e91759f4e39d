"""Chooses the files to read, runs the readers on them, and records the results in the dataset.

In order: `selection.discover` and `selection.select_files` on the driver, `batch.extract_batch` on workers, and
`record.record` on the driver.
"""
