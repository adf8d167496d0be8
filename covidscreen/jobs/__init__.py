"""The jobs that users run, each a function from its options to a JobResult."""
