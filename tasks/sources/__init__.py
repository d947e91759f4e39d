"""Finds report files on nodes and in object storage."""
