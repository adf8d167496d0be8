# First, as on the command line: it sets what other libraries read when they are imported.
import covidscreen  # noqa: F401
