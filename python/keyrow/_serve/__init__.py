"""Exports: writing them, scoring them and serving them over HTTP. It needs no framework."""
