"""The functions of the Python API. Each takes options and returns a report, and the layers below do the work."""
