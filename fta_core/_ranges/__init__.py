"""How a range suits data: fitting one, and diagnosing one."""
