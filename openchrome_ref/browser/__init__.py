"""The toolset that drives Chrome."""
