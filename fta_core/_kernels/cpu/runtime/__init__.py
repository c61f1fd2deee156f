"""Compiling a kernel, checking its arrays and starting its threads."""
