"""One backend per array library. `registry` finds it, and `operations` is what it runs."""
