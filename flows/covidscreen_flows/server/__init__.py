"""The Prefect server that covidscreen starts when none is configured."""
