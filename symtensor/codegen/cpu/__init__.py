"""The CPU target: its schedule, its printer and its support code."""
