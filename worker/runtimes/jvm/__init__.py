"""The runtime of Java tasks: a Python process with a child JVM."""
