"""The command line: flags, progress, tables and the report."""
