"""Code generated from protos/*.proto by protos/generate.py."""
