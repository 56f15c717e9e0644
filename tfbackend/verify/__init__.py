"""Checks that a program gives one answer, however it is optimised, grouped and run."""
