"""Conversion of the JSON records of `edgeface detect` to formats that other software reads."""
