"""The one list of what to fix. The report, the summary, alerts and BI all read it.

`checks.py` turns each date's tables into symptoms and passes. In `assemble.py` the detectors choose their evidence from
those, `episodes.py` opens and closes it, `nodes.py` merges a node's, `cost.py` prices it, and it is put in order.
"""
