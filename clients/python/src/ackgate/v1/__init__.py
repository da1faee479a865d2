"""Stubs generated from the API, for calls that the library does not make."""
