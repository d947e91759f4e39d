"""The top-level folders install below `fleetprof`, which setuptools' own discovery cannot express."""

from setuptools import find_packages, setup

setup(
    py_modules=["fleetprof.__init__"],
    packages=[f"fleetprof.{name}" for name in find_packages(include=["flows*", "schemas*", "tasks*"])],
)
