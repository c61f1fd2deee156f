"""What suits one column of data, in NumPy: its `bounds`, its `edges`, and their `growth`."""
