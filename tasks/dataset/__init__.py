"""The dataset on disk: its manifest, its catalog of reports, and the tables that are built from those.

A writer opens a `commit.Dataset`, and calls `upgrade.upgrade`, `forget.forget` and `publish.publish` on it.
`verify.verify` only reads.
"""
